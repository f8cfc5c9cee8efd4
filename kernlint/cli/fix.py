"""`kernlint fix`"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import emit, tell
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.text import plural

if TYPE_CHECKING:
    from kernlint.model.device import Release
    from kernlint.model.run import UserLine
    from kernlint.probe.changes.change import Change


@dataclass(frozen=True, slots=True)
class _Fix:
    change: Change
    explanation: list[str]
    release: Release | None
    measured: bool = False
    captured: Mapping[UserLine, Mapping[str, Any]] = field(default_factory=dict)


def _places(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[tuple[str, int]]:
    parts = [text.rpartition(":") for text in given]
    for text, (path, _, line) in zip(given, parts, strict=True):
        if not path or not line.isdecimal() or len(line) > 9 or int(line) == 0:
            raise click.BadParameter(f"{text!r} is not FILE:LINE, like train.py:42")
    return [(path, int(line)) for path, _, line in parts]


@click.command("fix")
@click.argument("inputs", nargs=-1, type=options.INPUT, metavar="[INPUT]...")
@click.option(
    "--from",
    "result",
    type=click.Path(readable=False),
    metavar="RESULT",
    help="Use the best change that `verify` or `tune` found, instead of a dump.",
)
@click.option(
    "--style",
    type=click.Choice(["options", "config", "env", "vllm", "json"]),
    default="options",
    help="Print the fix as torch.compile options, config assignments, environment variables, vLLM's flag "
    "or a fix file.",
)
@options.output_option
@click.option(
    "--write", type=click.Path(readable=False), metavar="FILE", help="Write the fix into this Python file."
)
@click.option("--diff", is_flag=True, help="Show the edit as a patch, and change nothing.")
@click.option(
    "--at",
    multiple=True,
    metavar="FILE:LINE",
    callback=_places,
    help="The torch.compile call to edit, if there are several.",
)
@click.option(
    "--global",
    "everywhere",
    is_flag=True,
    help="Set torch's global config instead of one torch.compile call's options.",
)
@click.option(
    "--settings-only",
    is_flag=True,
    help="Use only torch's own settings, so that the program need not import kernlint.",
)
@click.option(
    "--allow-unchecked",
    is_flag=True,
    help="With --from, take a measured variant though its results were not checked.",
)
@click.option("--notes", is_flag=True, help="Fix notes as well as warnings and errors.")
@options.analysis_options
def command(
    inputs: tuple[str, ...],
    result: str | None,
    style: str,
    output: str | None,
    write: str | None,
    diff: bool,
    at: list[tuple[str, int]],
    everywhere: bool,
    settings_only: bool,
    allow_unchecked: bool,
    notes: bool,
    **flags: Any,
) -> None:
    """Print or write the settings that cure the findings.

    From a dump it takes only remedies that are predicted to pay and have a good record. Nothing is timed:
    `kernlint verify` tries these and many more, and --from takes its result.
    """
    from kernlint.remedy.safety import with_safeguards
    from kernlint.report.fix_text import render_fix

    if bool(inputs) == bool(result):
        raise click.UsageError("give either a dump or --from RESULT. A script to edit goes after --write")
    if at and everywhere:
        raise click.UsageError("give either --at or --global")
    if not (write or diff) and (at or everywhere):
        raise click.UsageError("--at and --global go with --write FILE or --diff")
    if (write or diff) and style not in ("options", "config"):
        raise click.UsageError(f"--style {style} is not Python, so it cannot go with --write or --diff")
    if write and output and not diff:
        raise click.UsageError("--write edits FILE in place; -o goes with --diff")
    read = (*inputs, result, write, flags["profile"], flags["config_file"], *(path for path, _ in at))
    reviewing.refuse_to_overwrite(output, read)
    if output and output.endswith(".py") and os.path.exists(output):
        raise KernlintError(f"-o would replace {output}; --write {output} edits it")
    settings_only = settings_only or style in ("env", "vllm")
    fix = (
        _from_result(result, allow_unchecked)
        if result
        else _derived(inputs, style, settings_only, notes, flags)
    )
    if result and settings_only and fix.change.needs_apply and style not in ("env", "vllm"):
        raise KernlintError(f"the change in {result} needs kernlint.apply, which --settings-only rules out")
    if not settings_only and style != "json":
        fix = replace(fix, change=with_safeguards(fix.change, fix.release))
    explanation = "".join(f"{line}\n" for line in fix.explanation)
    if not (write or diff):
        code = render_fix(fix.change, style, fix.release)
        emit(code if style == "json" else explanation + ("\n" + code if code else ""), output)
        return
    path = _file_to_edit(write, at, fix)
    tell(explanation.rstrip())
    _edit(path, fix, [line for _, line in at], everywhere or (style == "config" and not at), diff, output)


def _derived(
    inputs: Sequence[str], style: str, settings_only: bool, notes: bool, flags: dict[str, Any]
) -> _Fix:
    from kernlint.inductor.settings import DONE_BY_VLLM
    from kernlint.remedy.recommend import captured_sites, recommend
    from kernlint.report.fix_text import comment, explain_recommendation

    config = reviewing.pop_config(flags)
    report = options.run_analysis(inputs, **reviewing.with_config(flags, config))
    findings = [each for each in report.findings if notes or flags["select"] or each.reaches("warning")]

    def usable(change: Change) -> bool:
        redundant = style == "vllm" and not DONE_BY_VLLM.isdisjoint(change.options)
        return not redundant and not (settings_only and change.needs_apply)

    recommended = recommend(findings, report.program, usable)
    gap = report.losses[0].reason if report.losses else None
    if report.is_unsound and not recommended.change:
        raise KernlintError(f"too little was analysed to tell what needs a fix: {gap}")
    lines = comment(f"Incomplete, so there may be more to fix: {gap}") if gap else []
    nothing = "There is no warning or error to fix."
    lines += explain_recommendation(recommended) if findings else comment(nothing)
    if left := len(report.findings) - len(findings):
        lines += comment(f"--notes adds {plural(left, 'note')}.")
    if report.skipped:
        lines += comment(f"`kernlint analyze` lists {plural(len(report.skipped), 'thing')} that it skipped.")
    sites = captured_sites(recommended, report.graphs)
    return _Fix(recommended.change, lines, recommended.release, captured=sites)


def _from_result(path: str, allow_unchecked: bool) -> _Fix:
    from kernlint.experiment.verify.result import change_of, read_result, why_unchecked
    from kernlint.inductor.releases import stated_release
    from kernlint.remedy.fixes import for_release, read_document, read_fix
    from kernlint.report.fix_text import explain_result

    document, best, estimated = read_document(path), None, False
    if isinstance(document, dict) and "variants" in document:
        verification = read_result(path)
        best, estimated = verification.best_variant, verification.evidence == "estimated"
        if not allow_unchecked and (reason := why_unchecked(verification)):
            raise KernlintError(f"{path}: {reason}. Run `kernlint verify` again, or add --allow-unchecked")
        change, stated = change_of(best), verification.baseline.torch_version
    else:
        change, stated = read_fix(path), document.get("torch")
    release = stated_release(stated) if isinstance(stated, str) else None
    change = for_release(change, release)
    return _Fix(change, explain_result(change, path, best, estimated), release, measured=True)


def _file_to_edit(write: str | None, at: Sequence[tuple[str, int]], fix: _Fix) -> str:
    named = [path for path in (write, *(path for path, _ in at)) if path]
    paths = named or [site.path for site in fix.captured]
    if not paths:
        raise click.UsageError(
            "--diff needs the file to edit: add --write FILE, which it then leaves as it is"
        )
    if len({os.path.realpath(path) for path in paths}) > 1:
        raise click.UsageError(f"one file is edited at a time, not {' and '.join(dict.fromkeys(paths))}")
    return paths[0]


def _edit(path: str, fix: _Fix, at: list[int], everywhere: bool, diff: bool, output: str | None) -> None:
    from kernlint.remedy.script.edit import edit_script
    from kernlint.report.fix_text import render_diff

    try:
        before = _read_script(path)
        after = edit_script(
            path,
            before,
            fix.change,
            at=at,
            captured=fix.captured,
            everywhere=everywhere,
            measured=fix.measured,
        )
    except KernlintError as error:
        raise KernlintError(f"{error}. Nothing was changed") from error
    patch = render_diff(os.fsencode(path), before, after.content)
    if patch and not diff:
        write_atomically(path, after.content)
    if output not in (None, "-"):
        write_atomically(str(output), patch)
    else:
        click.echo(patch, nl=False)
    for note in after.notes:
        tell(f"note: {note}")
    if not patch:
        tell(f"{path} has the fix already" if fix.change else f"{path} was not changed")
    elif not diff:
        tell(f"wrote {path}")


def _read_script(path: str) -> bytes:
    if Path(path).suffix not in ("", ".py", ".pyw"):
        raise KernlintError(f"{path} is not a Python file")
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise KernlintError(f"{path} is not a regular file")
        return Path(path).read_bytes()
    except OSError as error:
        raise KernlintError(f"cannot read {path}: {error.strerror or error}") from error
