"""`kernlint diff`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import wants_colour

if TYPE_CHECKING:
    from kernlint.analysis.diff.records import Diff

_INPUT = click.Path(readable=False, allow_dash=True)
_FORMATS = click.Choice(["text", "json", "markdown", "html"])
_TRACE = click.Path(dir_okay=False)


@click.command("diff")
@click.argument("old", type=_INPUT)
@click.argument("new", type=_INPUT)
@click.option("--format", "format_", type=_FORMATS, default="text", show_default=True)
@options.output_option
@click.option("--all", "everything", is_flag=True, help="Spell out notes, and list every change.")
@reviewing.fail_on_option
@reviewing.allow_incomplete_option
@click.option("--old-profile", type=_TRACE, metavar="TRACE", help="A torch profiler trace of OLD.")
@click.option("--new-profile", type=_TRACE, metavar="TRACE", help="A torch profiler trace of NEW.")
@click.option("--old-torch", metavar="VERSION", help="Like --torch, for OLD only.")
@click.option(
    "--compile",
    is_flag=True,
    help="Compile suspect kernels with Triton for exact registers. This evaluates parts of the dumps: "
    "use it only on dumps that you trust.",
)
@click.option("--python", type=click.Path(), help="The Python that has your torch and Triton.")
@click.option("--old-python", type=click.Path(), help="Like --python, for OLD only.")
@options.rule_options
@options.dump_options
@reviewing.config_option
@reviewing.no_config_option
def command(
    old: str,
    new: str,
    format_: str,
    output: str | None,
    everything: bool,
    fail_on: Any,
    allow_incomplete: bool,
    old_profile: str | None,
    new_profile: str | None,
    old_torch: str | None,
    old_python: str | None,
    config_file: str | None,
    no_config: bool,
    **flags: Any,
) -> None:
    """Show what changed between two dumps, and exit 1 if NEW has findings that are new or clearly worse.

    Kernels are matched by what they compute, not by name. OLD and NEW are anything that `analyze` reads.
    It exits 2 if either could not be read whole, unless a finding fails it anyway.
    """
    from kernlint.analysis.diff.compare import Analyzed, diff
    from kernlint.project.gate import for_a_gate

    if old == new == "-":
        raise click.UsageError("only one of OLD and NEW can be standard input")
    if bool(old_profile) != bool(new_profile):
        raise click.UsageError("times can be compared only with both --old-profile and --new-profile")
    config = reviewing.project_config(config_file, no_config)
    reviewing.refuse_to_overwrite(output, (old, new, old_profile, new_profile, config.file))
    # The project's own torch release says nothing of two dumps that may lie on either side of an upgrade.
    keywords = reviewing.with_config(flags, config) | {"torch": flags["torch"], "profile": new_profile}
    earlier = {
        "torch": old_torch or flags["torch"],
        "python": old_python or keywords["python"],
        "profile": old_profile,
    }
    reports = [options.run_analysis([old], **keywords | earlier), options.run_analysis([new], **keywords)]
    reports[1] = for_a_gate(reports[1])
    sides = zip((old, new), reports, strict=True)
    changes = diff(*(Analyzed(name, r.program, r.findings, r.skipped, r.assumptions) for name, r in sides))
    fail_on = fail_on or config.fail_on
    text = _render(changes, format_, wants_colour(output), everything or fail_on == "note")
    failed = fail_on != "never" and changes.fails(fail_on)
    reviewing.conclude(reviewing.gate(text, failed, reports, allow_incomplete), output)


def _render(changes: Diff, format_: str, colour: bool, everything: bool) -> str:
    from kernlint.report.diff import json_report, markdown, terminal

    if format_ == "html":
        from kernlint.report.html import render_diff

        return render_diff(changes)
    if format_ == "json":
        return json_report.render_diff_json(changes)
    if format_ == "markdown":
        return markdown.render_diff_markdown(changes, everything)
    return terminal.render_diff_text(changes, colour, everything)
