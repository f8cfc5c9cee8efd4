"""`kernlint-hook`: checks the files of a commit. Most are not dumps, and must cost nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import CONTEXT, options, reviewing
from kernlint.cli.output import tell
from kernlint.errors import KernlintError
from kernlint.inputs.sniff import may_hold_generated_code

if TYPE_CHECKING:
    from kernlint.project.config import Config


@click.command("kernlint-hook", context_settings=CONTEXT)
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@options.finding_options
@options.allow_incomplete_option
@options.rule_options
@options.dump_options
@options.config_option
def main(files: tuple[str, ...], **flags: Any) -> None:
    """Analyze those of FILES that hold generated code, each on its own, and pass over the rest."""
    dumps = [path for path in files if may_hold_generated_code(path)]
    try:
        if dumps:
            _check(dumps, **flags)
    except KernlintError as error:
        tell(f"error: {error}")
        raise click.exceptions.Exit(2) from error


def _check(dumps: list[str], baseline: str | None, **flags: Any) -> None:
    from dataclasses import replace

    from kernlint.project.merge import merge_reports
    from kernlint.project.review import Review, against_baseline, for_a_gate, left_by

    config = reviewing.pop_config(flags)
    reporting = reviewing.pop_reporting(flags, config)
    keywords = reviewing.with_config(flags, config)
    reports = {path: options.run_analysis([path], allow_empty=True, **keywords) for path in dumps}
    # A file can mention Inductor, or be compressed, without being a dump.
    if not (reports := {path: report for path, report in reports.items() if report.graphs or report.losses}):
        return
    review = Review(merge_reports({path: for_a_gate(report) for path, report in reports.items()}))
    accepted = reviewing.open_baselines(baseline or reviewing.project_baseline(config), None)
    if accepted is not None:
        # An entry accepts one finding, and a dump that is not in the commit may need it.
        for path in _other_dumps(config, dumps) if against_baseline(review.report, accepted).accepted else ():
            accepted = left_by(options.run_analysis([path], allow_empty=True, **keywords), accepted)
        # A commit holds only some of the dumps, so no entry counts as gone.
        review = replace(against_baseline(review.report, accepted), gone=0)
    reviewing.conclude(reviewing.judge(review, reporting), None)


def _other_dumps(config: Config, given: list[str]) -> Iterator[str]:
    from kernlint.inputs.read import files_in

    taken = set(map(os.path.realpath, given))
    for path in config.dump_paths(must_match=False):
        holds_one = any(each.startswith(os.path.join(os.path.realpath(path), "")) for each in taken)
        files = files_in(path) if holds_one else [path]
        yield from (each for each in files if os.path.realpath(each) not in taken)
