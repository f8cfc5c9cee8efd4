"""`kernlint analyze`"""

from typing import Any

import click

from kernlint.cli import options, reviewing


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
    help="Accept the findings into this file, and exit 0.",
)
@click.option("--allow-empty", is_flag=True, help="Exit 0 if the inputs hold no generated code.")
@options.rule_options
@options.evidence_options
@options.dump_options
@reviewing.config_option
@reviewing.no_config_option
def command(
    inputs: tuple[str, ...],
    format_: str,
    output: str | None,
    notes: bool,
    fail_on: str | None,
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
    from kernlint.project.review import without_ignored

    config = reviewing.project_config(config_file, no_config)
    reviewing.refuse_to_overwrite(output, (*inputs, flags["profile"], baseline, write_baseline, config.file))
    accepted = reviewing.open_baselines(baseline, write_baseline)
    report = options.run_analysis(inputs, **reviewing.with_config(flags, config))
    review = without_ignored(report, config)
    notes = notes or bool(flags["select"])
    reviewing.conclude(review, accepted, write_baseline, fail_on or config.fail_on, format_, output, notes)
