"""`kernlint diff`"""

from __future__ import annotations

from typing import Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import wants_colour


@click.command("diff")
@click.argument("old", type=options.INPUT)
@click.argument("new", type=options.INPUT)
@options.format_option("json", "markdown", "html")
@options.output_option
@click.option("--all", "everything", is_flag=True, help="Spell out notes, and list every change.")
@options.fail_on_option
@options.allow_incomplete_option
@click.option("--old-profile", type=options.FILE, metavar="TRACE", help="A torch profiler trace of OLD.")
@click.option("--new-profile", type=options.FILE, metavar="TRACE", help="A torch profiler trace of NEW.")
@click.option("--old-torch", metavar="VERSION", help="Like --torch, for OLD only.")
@click.option(
    "--compile",
    is_flag=True,
    help="Compile suspect kernels with Triton for exact registers. This evaluates parts of the dumps: "
    "use it only on dumps that you trust.",
)
@options.python_option
@click.option("--old-python", type=click.Path(), help="Like --python, for OLD only.")
@options.rule_options
@options.dump_options
@options.config_options
def command(
    old: str,
    new: str,
    everything: bool,
    old_profile: str | None,
    new_profile: str | None,
    old_torch: str | None,
    old_python: str | None,
    **flags: Any,
) -> None:
    """Show what changed between two dumps, and exit 1 if NEW has findings that are new or clearly worse.

    Two captures are compared as whole steps, by line and module, and a step whose time or peak is clearly
    worse fails too. Kernels are matched by what they compute, not by name. OLD and NEW are anything that
    `analyze` reads. It exits 2 if either could not be read whole, unless a finding fails it anyway.
    """
    from kernlint.analysis.diff.steps import summary_of
    from kernlint.project.review import for_a_gate
    from kernlint.report.diff.document import diff_of
    from kernlint.report.diff.text import render_diff_markdown, render_diff_text
    from kernlint.report.json_report import json_text

    if old == new == "-":
        raise click.UsageError("only one of OLD and NEW can be standard input")
    if bool(old_profile) != bool(new_profile):
        raise click.UsageError("times can be compared only with both --old-profile and --new-profile")
    config = reviewing.pop_config(flags)
    format_, output, _, fail_on, allow_incomplete = reviewing.pop_reporting(flags, config)
    reviewing.refuse_to_overwrite(output, (old, new, old_profile, new_profile, config.file))
    # The project's own torch release says nothing of two dumps that may lie on either side of an upgrade.
    keywords = reviewing.with_config(flags, config) | {"torch": flags["torch"], "profile": new_profile}
    earlier = {
        "torch": old_torch or flags["torch"],
        "python": old_python or keywords["python"],
        "profile": old_profile,
    }
    before = options.run_analysis([old], **keywords | earlier)
    step = before.program.whole_step
    after = for_a_gate(options.run_analysis([new], earlier_step=step and summary_of(step), **keywords))
    diff, everything = diff_of(before, after, (old, new)), everything or fail_on == "note"
    if format_ == "html":
        from kernlint.report.html import render_diff

        text = render_diff(diff)
    elif format_ == "json":
        text = json_text(diff)
    elif format_ == "markdown":
        text = render_diff_markdown(diff, everything)
    else:
        text = render_diff_text(diff, wants_colour(output), everything)
    counted = (*diff.findings["new"], *diff.findings["worse"])
    failed = fail_on != "never" and any(finding.original.reaches(fail_on) for finding in counted)
    reviewing.conclude(reviewing.gate(text, failed, [before, after], allow_incomplete), output)
