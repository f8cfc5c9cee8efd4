"""`kernlint tune`"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import emit, tell
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.text import plural


@click.command("tune")
@options.inputs_argument
@click.option("-o", "--output", type=options.FILE, default="kernlint-fix.json", help="The fix file to write.")
@options.format_option("json")
@click.option(
    "--kernel", "names", multiple=True, metavar="NAME", help="Tune this kernel; * matches any text."
)
@click.option(
    "--configs",
    type=click.IntRange(1, 200),
    default=12,
    help="How many other launch configs to try for each kernel.",
)
@click.option("--rounds", type=click.IntRange(3, 1000), default=15, help="How often to time each config.")
@options.analysis_options
def command(
    inputs: tuple[str, ...],
    output: str,
    format_: str,
    names: tuple[str, ...],
    configs: int,
    rounds: int,
    **flags: Any,
) -> None:
    """Time other launch configs for a dump's kernels on a GPU.

    It takes the kernels that the register rules flag, runs them on made-up inputs, checks that the outputs
    agree, and writes the configs that are clearly faster to a fix file. This compiles and runs kernels from
    the dump: use it only on dumps that you trust.
    """
    from kernlint.experiment.tune.session import tune
    from kernlint.experiment.tune.targets import choose_targets
    from kernlint.report.tune_text import render_tuning, render_tuning_json

    _check_destination(output)
    config = reviewing.pop_config(flags)
    flags = reviewing.with_config(flags, config)
    report = options.run_analysis(inputs, **flags)
    targets = choose_targets(report.analyses, report.findings, names)
    if not targets and format_ == "text":
        emit(
            "No kernel is flagged for its launch config. Name one with --kernel, or all with --kernel '*'.\n"
        )
        return
    tell(f"tuning {plural(len(targets), 'kernel')}")
    tuning = tune(targets, python=flags["python"], configs=configs, rounds=rounds)
    timed = any(timing.times_us for tuned in tuning.kernels for timing in tuned.timings)
    if timed:
        document = {**tuning.change.to_document(), "torch": tuning.torch_version, "gpu": tuning.gpu_name}
        write_atomically(output, json.dumps(document, indent=2) + "\n")
    fix_file = output if timed else None
    emit(render_tuning_json(tuning) if format_ == "json" else render_tuning(tuning, fix_file))
    if targets and all(tuned.problem for tuned in tuning.kernels):
        raise KernlintError("no kernel could be tuned")


def _check_destination(output: str) -> None:
    """Before the work, not after: a mistyped name must cost neither the timings nor another file."""
    from kernlint.remedy.fixes import read_fix

    path = Path(output)
    if output == "-" or not path.parent.is_dir():
        raise KernlintError(f"cannot write {output}: -o takes a file in a folder that exists")
    if path.is_file() and path.stat().st_size:
        try:
            read_fix(path)
        except KernlintError as error:
            raise KernlintError(
                f"{output} exists and is not a fix file to replace: choose another -o"
            ) from error
