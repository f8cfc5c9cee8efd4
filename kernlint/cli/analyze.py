"""`kernlint analyze`"""

from typing import Any

import click

from kernlint.cli import options
from kernlint.cli.output import emit, wants_colour


@click.command("analyze")
@options.inputs_argument
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text", show_default=True)
@options.output_option
@click.option("--notes", is_flag=True, help="Show notes, which text output otherwise only counts.")
@click.option(
    "--fail-on",
    type=click.Choice(["note", "warning", "error", "never"]),
    default="warning",
    show_default=True,
    help="Exit 1 on a finding of this severity or higher.",
)
@click.option("--allow-empty", is_flag=True, help="Exit 0 if the inputs hold no generated code.")
@options.rule_options
@options.evidence_options
@options.dump_options
def command(
    inputs: tuple[str, ...], format_: str, output: str | None, notes: bool, fail_on: Any, **flags: Any
) -> None:
    """Find problems in generated code.

    INPUT is a TORCH_LOGS=output_code log, an output_code.py, a kernel file, a folder or an archive of
    those, or - for standard input. Without --compile, nothing in it is imported or run.
    """
    report = options.run_analysis(inputs, **flags)
    if format_ == "json":
        from kernlint.report.json_report import render_json

        emit(render_json(report), output)
    else:
        from kernlint.report.terminal import render_text

        show_notes = notes or fail_on == "note" or bool(flags["select"])
        emit(render_text(report, wants_colour(output), show_notes), output)
    if fail_on != "never" and report.fails(fail_on):
        raise click.exceptions.Exit(1)
