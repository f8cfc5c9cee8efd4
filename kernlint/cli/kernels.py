"""`kernlint kernels`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import wants_colour
from kernlint.errors import KernlintError
from kernlint.text import did_you_mean

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis
    from kernlint.engine.result import Report
    from kernlint.model.kernel import Kernel

_MOST_LISTED = 8


@click.command("kernels")
@options.inputs_argument
@click.option(
    "--show",
    metavar="NAME",
    help="Print one kernel in full. Give its name, part of its name, or its line in the dump.",
)
@options.format_option("json")
@options.output_option
@options.allow_incomplete_option
@options.evidence_options
@options.dump_options
@options.config_options
def command(
    inputs: tuple[str, ...],
    show: str | None,
    format_: str,
    output: str | None,
    allow_incomplete: bool,
    **flags: Any,
) -> None:
    """List every generated kernel with its bytes, time and registers, or show one in full.

    INPUT is anything that `analyze` reads.
    """
    from kernlint.report.json_report import render_json
    from kernlint.report.kernel_table import incomplete_line, render_kernel, render_kernels
    from kernlint.report.style import Style

    if show and format_ == "json":
        raise click.UsageError("--show is for text; the JSON holds every kernel")
    config = reviewing.pop_config(flags)
    reviewing.refuse_to_overwrite(output, (*inputs, flags["profile"], config.file))
    flags = reviewing.with_machine(flags, config)
    report, colour = options.run_analysis(inputs, **flags), wants_colour(output)
    if show:
        shown = (render_kernel(*found, colour) for found in _find(report, show))
        text = "\n".join([*incomplete_line(report.skipped, Style(colour)), *shown])
    else:
        text = render_json(report) if format_ == "json" else render_kernels(report, colour)
    reviewing.conclude(reviewing.gate(text, False, [report], allow_incomplete), output)


def _find(report: Report, wanted: str) -> list[tuple[GraphAnalysis, Kernel]]:
    """Names repeat across graphs, so one name may give several kernels."""
    every = [(analysis, kernel) for analysis in report.analyses for kernel in analysis.graph.kernels]
    exact = [pair for pair in every if wanted in (pair[1].name, str(pair[1].location.line))]
    head, _, tail = wanted.partition("...")  # as long names are printed
    partial = [pair for pair in every if head in pair[1].name and pair[1].name.endswith(tail)]
    names = list(dict.fromkeys(kernel.name for _, kernel in exact or partial))
    if not names:
        hint = did_you_mean(wanted, (kernel.name for _, kernel in every))
        raise KernlintError(f"no kernel is named {wanted!r}{hint}. Leave out --show to list them.")
    if len(names) > 1 and not exact:
        listed = "".join(f"\n  {name}" for name in names[:_MOST_LISTED])
        raise KernlintError(f"{len(names)} kernels match {wanted!r}, among them:{listed}")
    return exact or partial
