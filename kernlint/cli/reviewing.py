"""What `analyze`, `check`, `diff` and the hook share: the project's settings, baselines and formats."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from kernlint.cli.output import emit, tell, wants_colour
from kernlint.errors import KernlintError

if TYPE_CHECKING:
    from kernlint.engine.result import Report
    from kernlint.project.baseline import Baseline
    from kernlint.project.config import Config
    from kernlint.project.review import Review

format_option = click.option(
    "--format",
    "format_",
    type=click.Choice(["text", "json", "sarif", "markdown", "html"]),
    default="text",
    show_default=True,
)
notes_option = click.option("--notes", is_flag=True, help="Show notes, which are otherwise only counted.")
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["note", "warning", "error", "never"]),
    help="Exit 1 on a finding of this severity or higher. [default: warning]",
)
allow_incomplete_option = click.option(
    "--allow-incomplete",
    is_flag=True,
    help="Go by the findings alone, even if code was lost, a rule crashed or a capture broke off.",
)
baseline_option = click.option(
    "--baseline",
    type=click.Path(dir_okay=False),
    help="Report only what is new or clearly worse than in this file.",
)
config_option = click.option(
    "--config",
    "config_file",
    type=click.Path(dir_okay=False),
    help="The project's settings. [default: the nearest kernlint.toml or pyproject.toml]",
)
no_config_option = click.option("--no-config", is_flag=True, help="Ignore the project's settings.")


def project_config(config_file: str | None, no_config: bool = False) -> Config:
    from kernlint.project.config import Config, load_config

    if no_config and config_file:
        raise click.UsageError("--config and --no-config exclude each other")
    return Config() if no_config else load_config(config_file)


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
    from kernlint.project.baseline import DEFAULT_NAME

    path = os.path.relpath(config.root / (config.baseline or DEFAULT_NAME))
    return path if config.baseline or os.path.exists(path) else None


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


class Outcome(NamedTuple):
    text: str
    failed: bool  # on a finding
    error: str | None = None  # why it exits 2


def judge(
    review: Review,
    accepted: Baseline | None,
    write_to: str | None,
    fail_on: Any,
    format_: str,
    output: str | None,
    notes: bool,
    allow_incomplete: bool,
    is_gate: bool = True,
) -> Outcome:
    """Apply or write the baseline, and render the report."""
    from kernlint.project.review import against_baseline, records
    from kernlint.text import plural

    error = None if allow_incomplete else why_incomplete([review.report])
    if write_to and error:
        error = f"{write_to} was not written: {error}"
    elif write_to:
        from kernlint.project.baseline import write_baseline

        entries = records(review.report)
        write_baseline(write_to, entries)
        tell(f"accepted {plural(len(entries), 'finding')} in {write_to}")
    if accepted is not None:
        review = against_baseline(review, accepted)
    text = render(review, format_, wants_colour(output), notes or fail_on == "note")
    failed = fail_on != "never" and not write_to and review.report.fails(fail_on)
    is_error = not failed or (review.report.is_unsound and not is_gate)
    return Outcome(text, failed, error if is_error else None)


def why_incomplete(reports: Iterable[Report]) -> str | None:
    losses = [loss for report in reports for loss in report.losses]
    if not losses:
        return None
    more = f" (and {len(losses) - 1} more)" if len(losses) > 1 else ""
    first = f"{losses[0].location}: {losses[0].reason}{more}"
    return f"the check is incomplete: {first}\n--allow-incomplete accepts that."


def gate(text: str, failed: bool, reports: Iterable[Report], allow_incomplete: bool) -> Outcome:
    """Exits 1 on a finding, and else 2 if something went unchecked."""
    return Outcome(text, failed, None if failed or allow_incomplete else why_incomplete(reports))


def conclude(outcome: Outcome, output: str | None) -> None:
    emit(outcome.text, output)
    if outcome.error:
        raise KernlintError(outcome.error)
    if outcome.failed:
        raise click.exceptions.Exit(1)


def render(review: Review, format_: str, colour: bool, notes: bool) -> str:
    report = review.report
    if format_ == "json":
        import json

        from kernlint.report.json_report import report_to_json

        baseline = None if review.accepted is None else {"accepted": review.accepted, "gone": review.gone}
        document = {**report_to_json(report), "baseline": baseline, "ignored_findings": report.ignored}
        return json.dumps(document, indent=1, default=str) + "\n"
    if format_ == "sarif":
        from kernlint.report.sarif import render_sarif

        return render_sarif(review)
    if format_ == "markdown":
        from kernlint.report.markdown import render_markdown

        return render_markdown(review, notes)
    if format_ == "html":
        from kernlint.report.html import render_report

        return render_report(report, review.left_out)
    from kernlint.report.terminal import render_text

    return render_text(report, colour, notes) + "".join(f"{line}\n" for line in review.left_out)
