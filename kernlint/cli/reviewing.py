"""What `analyze`, `check`, `diff` and the hook share: the project's settings, baselines and formats."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from kernlint.cli.output import emit, tell, wants_colour
from kernlint.errors import KernlintError
from kernlint.text import plural

if TYPE_CHECKING:
    from kernlint.engine.result import Report
    from kernlint.project.baseline import Baseline
    from kernlint.project.config import Config
    from kernlint.project.review import Review


def project_config(config_file: str | None, no_config: bool = False) -> Config:
    from kernlint.project.config import Config, load_config

    if no_config and config_file:
        raise click.UsageError("--config and --no-config exclude each other")
    return Config() if no_config else load_config(config_file)


def pop_config(flags: dict[str, Any]) -> Config:
    """Takes `config_options` out of `flags`. `check` and the hook have no --no-config."""
    return project_config(flags.pop("config_file"), flags.pop("no_config", False))


def with_machine(flags: dict[str, Any], config: Config) -> dict[str, Any]:
    """Adds what the configuration says of the card and of torch, unless a flag says it."""
    return {
        **flags,
        "gpu": flags["gpu"] or config.gpu,
        "torch": flags["torch"] or config.torch,
        "python": flags.get("python") or config.python,
        "described_cards": config.cards,
    }


def with_config(flags: dict[str, Any], config: Config) -> dict[str, Any]:
    """The keywords for `analyze`. A flag wins over the configuration; ignores and options add up."""
    selected = [name.strip() for names in flags["select"] for name in names.split(",")]
    rules = {*config.options, *flags["options"]}
    return {
        **with_machine(flags, config),
        "select": selected or config.select,
        "ignore": (*flags["ignore"], *(rule for rule in config.ignored_rules if rule not in selected)),
        "ignored_places": config.ignored_places,
        "options": {
            rule: {**config.options.get(rule, {}), **flags["options"].get(rule, {})} for rule in sorted(rules)
        },
    }


def project_baseline(config: Config) -> str | None:
    """The one that the configuration names, or else one under the default name."""
    return config.baseline_path if config.baseline or os.path.exists(config.baseline_path) else None


def refuse_to_overwrite(output: str | None, inputs: Iterable[str | None]) -> None:
    """Raise if `output` is one of `inputs` under any name, or a dump or part of a capture in one."""
    if output is None or output == "-":
        return
    for path in filter(None, inputs):
        if os.path.realpath(path) == os.path.realpath(output) or _is_read_through(output, path):
            shown = output if path == "-" or os.path.isdir(path) else path
            raise KernlintError(f"-o would overwrite {shown}: write the report to another file")


def _is_read_through(file: str, given: str) -> bool:
    if not os.path.isfile(file):
        return False
    if not os.path.isdir(given):
        with contextlib.suppress(OSError, ValueError):
            return os.path.samestat(os.stat(file), os.stat(0 if given == "-" else given))
        return False
    from kernlint.inputs.read import is_input_in

    return is_input_in(file, given)


def open_baselines(baseline: str | None, write_to: str | None) -> Baseline | None:
    """Called before any slow work, so that a wrong path is reported at once."""
    if not baseline and not write_to:
        return None
    from kernlint.project.baseline import read_baseline, refuse_to_replace

    if write_to:
        refuse_to_replace(write_to)
    rewritten = write_to and baseline and os.path.realpath(write_to) == os.path.realpath(baseline)
    return read_baseline(baseline) if baseline and not rewritten else None


class Reporting(NamedTuple):
    """How a command prints its findings, and which of them fail it."""

    format: str
    output: str | None
    notes: bool
    fail_on: Any  # a severity, or "never"
    allow_incomplete: bool


def pop_reporting(flags: dict[str, Any], config: Config) -> Reporting:
    """Takes those options out of `flags`. The hook has no format and no output, and `diff` no --notes."""
    fail_on = flags.pop("fail_on") or config.fail_on
    notes = flags.pop("notes", False) or bool(flags["select"]) or fail_on == "note"
    format_, output = flags.pop("format_", "text"), flags.pop("output", None)
    return Reporting(format_, output, notes, fail_on, flags.pop("allow_incomplete"))


class CommandResult(NamedTuple):
    text: str
    failed: bool  # on a finding
    error: str | None = None  # why it exits 2


def gate(
    text: str, failed: bool, reports: Sequence[Report], allow_incomplete: bool, is_first_look: bool = False
) -> CommandResult:
    """Exits 1 on a finding, and else 2 if something went unchecked.

    In a first look, as plain `analyze` gives, the findings of an unsound report do not come first.
    """
    gaps = [gap for report in reports for gap in report.losses]
    finding_decides = failed and not (is_first_look and any(report.is_unsound for report in reports))
    if finding_decides or allow_incomplete or not gaps:
        return CommandResult(text, failed)
    more = f" (and {len(gaps) - 1} more)" if len(gaps) > 1 else ""
    first = f"{gaps[0].location}: {gaps[0].reason}{more}"
    return CommandResult(text, failed, f"the check is incomplete: {first}\n--allow-incomplete accepts that.")


def judge(
    review: Review,
    reporting: Reporting,
    accepted: Baseline | None = None,
    write_to: str | None = None,
    is_first_look: bool = False,
) -> CommandResult:
    """Apply or write the baseline, and render the report."""
    from kernlint.project.baseline import write_baseline
    from kernlint.project.review import against_baseline, baseline_of

    shown = review if accepted is None else against_baseline(review.report, accepted)
    failed = reporting.fail_on != "never" and not write_to and shown.report.fails(reporting.fail_on)
    text = _render(shown, reporting)
    result = gate(text, failed, [shown.report], reporting.allow_incomplete, is_first_look)
    if write_to and result.error:
        return result._replace(error=f"{write_to} was not written: {result.error}")
    if write_to:
        written = baseline_of(review.report)
        write_baseline(write_to, written)
        steps = f" and the time and peak of {plural(len(written.steps), 'step')}" * bool(written.steps)
        tell(f"accepted {plural(len(written.findings), 'finding')}{steps} in {write_to}")
    return result


def conclude(result: CommandResult, output: str | None) -> None:
    emit(result.text, output)
    if result.error:
        raise KernlintError(result.error)
    if result.failed:
        raise click.exceptions.Exit(1)


def _render(review: Review, reporting: Reporting) -> str:
    from kernlint.report import json_report, markdown, sarif, terminal

    if reporting.format == "html":
        from kernlint.report.html import render_report

        return render_report(review)
    if reporting.format == "json":
        return json_report.render_json(review)
    if reporting.format == "sarif":
        return sarif.render_sarif(review)
    if reporting.format == "markdown":
        return markdown.render_markdown(review, reporting.notes)
    return terminal.render_text(review, wants_colour(reporting.output), reporting.notes)
