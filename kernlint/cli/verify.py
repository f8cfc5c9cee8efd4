"""`kernlint verify`"""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import emit, require_folder_of, tell, wants_colour
from kernlint.errors import KernlintError

if TYPE_CHECKING:
    from kernlint.experiment.verify.request import Request
    from kernlint.model.verification import Verification

_count_option = partial(click.option, type=click.IntRange(min=1), metavar="N")


@click.command("verify")
@click.argument("command", nargs=-1, metavar="-- COMMAND | FILE.py:FUNCTION")
@click.option(
    "--gpu",
    metavar="NAME",
    help="Preview with no GPU: generate each variant's code for this card, and estimate its figures.",
)
@click.option(
    "--goal",
    type=click.Choice(["time", "memory"]),
    default="time",
    help="What to save. Saving memory may cost time.",
)
@click.option(
    "--max-memory",
    metavar="SIZE",
    help="Choose only a variant whose peak fits in this, as in 40GiB, even if it is slower.",
)
@click.option(
    "--from",
    "saved",
    type=click.Path(readable=False),
    metavar="RESULT",
    help="Print a saved result, and run nothing.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Also try this Inductor option, rewrite=NAME, store=OP or aten=OP. "
    "Repeat it for more variants; join with commas for one.",
)
@click.option(
    "--against",
    multiple=True,
    metavar="COMMAND",
    help="Also measure this command: another commit, or another torch.",
)
@_count_option(
    "--max-remedies",
    type=click.IntRange(min=0),
    help="How many of kernlint's own proposals to try. By default, as many as there is time for.",
)
@_count_option(
    "--rounds",
    help="How many fresh processes confirm the choice, and time each --set and --against. "
    "By default, as few as decide.",
)
@click.option(
    "--step",
    metavar="UNIT",
    help="What a step is: optimizer, update, backward, replay, call or [FILE.py:]FUNCTION, "
    "with :N for every Nth. By default it is detected.",
)
@_count_option(
    "--skip", help="Start timing after N steps. By default, timing starts when nothing compiles any more."
)
@_count_option("--steps", default=10, help="How many steps a fresh process times.")
@_count_option(
    "--seed", type=click.IntRange(0, 2**31), default=0, help="Seeds Python, NumPy and torch in every run."
)
@click.option(
    "--budget",
    metavar="TIME",
    help="How long to search, as in 90s, 20m or 2h. The most promising variants come first.",
)
@click.option(
    "--timeout",
    metavar="TIME",
    help="Give up on a run after this long. By default, ten times what the first run took.",
)
@click.option(
    "--resume", is_flag=True, help="Go on with an earlier verification in --dir, keeping what it measured."
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".kernlint-verify",
    help="Where caches, logs and result.json go.",
)
@_count_option(
    "-j",
    "--jobs",
    help="Try variants in N copies of the program side by side, which must fit in the GPU's memory. "
    "By default one, or with --gpu one for each core.",
)
@click.option("--python", metavar="PATH", help="The Python that has torch.")
@options.sandbox_options
@options.config_options
@options.format_option("json", "html")
@click.option("-o", "--output", metavar="FILE", help="Write the report here.")
def command(format_: str, output: str | None, saved: str | None, **flags: Any) -> None:
    """Find the change that makes a program fastest, and prove it.

    The program runs unmodified, a few times, and is stopped before its end. A sandbox keeps it from
    your files and the network.

    \b
      kernlint verify -- python train.py
      kernlint verify --gpu h100 -- python train.py
      kernlint verify --set triton.mix_order_reduction=False -- torchrun --nproc-per-node 8 train.py
      kernlint verify --goal memory --python .venv/bin/python bench.py:make_step

    Exit codes: 0 measured, 1 a variant changed the results, 2 the program could not be measured.
    """
    from kernlint.experiment.verify.result import read_result, to_json
    from kernlint.report.verify.terminal import render_verification

    if bool(saved) == bool(flags["command"]):
        raise click.UsageError("give either a command to run or --from RESULT")
    saved_as = saved or str(flags["folder"] / "result.json")
    if saved:
        reviewing.refuse_to_overwrite(output, (saved,))
    result = read_result(saved) if saved else _verify(flags, output, format_)
    if format_ == "html":
        from kernlint.report import html

        emit(html.render_verification(result), output)
    elif format_ == "json":
        emit(to_json(result), output)
    else:
        emit(render_verification(result, saved_as, wants_colour(output)), output)
    if not saved:
        tell(f"the result is in {saved_as}")
    was_interrupted = result.stopped == "interrupt" and not saved
    raise click.exceptions.Exit(130 if was_interrupted else int(result.changed_results))


def _verify(flags: dict[str, Any], output: str | None, format_: str) -> Verification:
    from kernlint.experiment.verify.session import verify
    from kernlint.experiment.verify.workspace import RESULT, retire_result

    retire_result(flags["folder"])
    require_folder_of(output)
    scripts = [word.partition(".py:")[0] + ".py" if ".py:" in word else word for word in flags["command"]]
    reviewing.refuse_to_overwrite(output, [path for path in scripts if os.path.isfile(path)])
    if output and format_ != "json" and Path(output).resolve() == (flags["folder"] / RESULT).resolve():
        raise KernlintError(f"-o would replace the result in {output}: choose another file")
    return verify(_request(flags), tell)


def _request(flags: dict[str, Any]) -> Request:
    from kernlint.experiment.verify import request
    from kernlint.experiment.verify.variants import as_change
    from kernlint.probe.steps.watcher import parse_unit
    from kernlint.project.table import TomlTable

    if flags["max_remedies"] == 0 and not (flags["settings"] or flags["against"]):
        raise KernlintError("with --max-remedies 0 there is nothing to try: add --set or --against")
    if flags["step"] is not None:
        try:
            parse_unit(flags["step"])
        except ValueError as error:
            raise KernlintError(f"--step: {error}") from error
    flags["settings"] = tuple(map(request.parse_settings, flags["settings"]))
    for settings in flags["settings"]:
        as_change(settings)  # a misspelt name must not wait for the baseline's run
    flags["against"] = tuple(map(request.parse_command, flags["against"]))
    for name in ("budget", "timeout"):
        flags[name] = flags[name] and request.parse_duration(flags[name]) or None
    if (size := flags["max_memory"]) is not None:
        given = int(size) if size.isdecimal() else size
        flags["max_memory"] = TomlTable({"--max-memory": given}, "verify", "", None).size("--max-memory")
    config = reviewing.pop_config(flags)
    policy = options.pop_policy(flags)
    return request.Request(**flags, policy=policy, cards=tuple(config.cards))
