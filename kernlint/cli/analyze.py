"""`kernlint analyze`"""

from typing import Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.memo import Memo
from kernlint.cli.output import wants_colour


@click.command("analyze")
@options.inputs_argument
@reviewing.format_option
@options.output_option
@reviewing.notes_option
@reviewing.fail_on_option
@reviewing.baseline_option
@click.option(
    "--write-baseline",
    type=click.Path(dir_okay=False),
    help="Save the findings in this file as accepted ones, for --baseline, and exit 0.",
)
@click.option("--allow-empty", is_flag=True, help="Exit 0 if the inputs hold no generated code.")
@reviewing.allow_incomplete_option
@options.rule_options
@options.evidence_options
@options.dump_options
@reviewing.config_option
@reviewing.no_config_option
def command(
    inputs: tuple[str, ...],
    baseline: str | None,
    write_baseline: str | None,
    config_file: str | None,
    no_config: bool,
    **flags: Any,
) -> None:
    """Find problems in generated code.

    INPUT is a TORCH_LOGS=output_code log, an output_code.py, a kernel file, a folder or an archive of
    those, or - for standard input. Without --compile, nothing in it is imported or run.
    """
    config = reviewing.project_config(config_file, no_config)
    reporting = reviewing.pop_reporting(flags, config)
    output = reporting.output
    reviewing.refuse_to_overwrite(output, (*inputs, flags["profile"], baseline, write_baseline, config.file))
    flags = reviewing.with_config(flags, config)
    compiles = flags["compile"] or flags["compile_all"]
    settings = (
        reporting._replace(output=None),
        baseline,
        wants_colour(output),
        config,
        sorted(flags.items()),
    )
    memo = Memo(
        [*inputs, *filter(None, (flags["profile"], baseline))],
        (settings, _compiler(flags) if compiles else None),
        enabled=flags["cache"] and not write_baseline,
    )
    if (result := memo.recall()) is None:
        from kernlint.project.gate import for_a_gate
        from kernlint.project.review import Review

        accepted = reviewing.open_baselines(baseline, write_baseline)
        report, is_gate = options.run_analysis(inputs, **flags), bool(baseline or write_baseline)
        review = Review(for_a_gate(report) if is_gate else report)
        result = reviewing.judge(review, reporting, accepted, write_baseline, is_first_look=not is_gate)
        # A compile or a rule may have failed by chance.
        if not any(compiles or item.loss == "rule" for item in review.report.skipped):
            memo.remember(result, review.report.source_files)
    reviewing.conclude(result, output)


def _compiler(flags: dict[str, Any]) -> str:
    from kernlint.runtime.compile.toolchain import compiler_settings, find_toolchain

    return f"{find_toolchain(flags['python'], flags['cache'])} {compiler_settings()}"
