"""`kernlint analyze`"""

from typing import Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.memo import Memo
from kernlint.cli.output import wants_colour


@click.command("analyze")
@options.inputs_argument
@options.report_options
@click.option(
    "--write-baseline",
    type=options.FILE,
    help="Save the findings in this file as accepted ones, for --baseline, and exit 0.",
)
@click.option("--allow-empty", is_flag=True, help="Exit 0 if the inputs hold no generated code.")
@options.allow_incomplete_option
@options.analysis_options
def command(inputs: tuple[str, ...], baseline: str | None, write_baseline: str | None, **flags: Any) -> None:
    """Find problems in generated code.

    INPUT is a TORCH_LOGS=output_code log, an output_code.py, a kernel file, a folder or an archive of
    those, or - for standard input. Without --compile, nothing in it is imported or run.
    """
    config = reviewing.pop_config(flags)
    reporting = reviewing.pop_reporting(flags, config)
    output = reporting.output
    reviewing.refuse_to_overwrite(output, (*inputs, flags["profile"], baseline, write_baseline, config.file))
    flags = reviewing.with_config(flags, config)
    compiles = flags["compile"] or flags["compile_all"]
    settings = reporting._replace(output=None), baseline, wants_colour(output), config, sorted(flags.items())
    memo = Memo(
        [*inputs, *filter(None, (flags["profile"], baseline))],
        (settings, _compiler(flags) if compiles else None),
        enabled=flags["cache"] and not write_baseline,
    )
    if (result := memo.recall()) is None:
        from kernlint.project.review import Review, for_a_gate

        accepted = reviewing.open_baselines(baseline, write_baseline)
        report = options.run_analysis(
            inputs, earlier_step=accepted and accepted.step_of(None, [None]), **flags
        )
        is_gate = bool(baseline or write_baseline)
        review = Review(for_a_gate(report) if is_gate else report)
        result = reviewing.judge(review, reporting, accepted, write_baseline, is_first_look=not is_gate)
        # A compile or a rule may have failed by chance.
        if not any(compiles or item.loss == "rule" for item in review.report.skipped):
            memo.remember(result, review.report.source_files)
    reviewing.conclude(result, output)


def _compiler(flags: dict[str, Any]) -> str:
    from kernlint.runtime.compile.toolchain import compiler_settings, find_toolchain

    return f"{find_toolchain(flags['python'], flags['cache'])} {compiler_settings()}"
