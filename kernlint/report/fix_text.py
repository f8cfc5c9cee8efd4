"""A fix as text to paste. All that explains it is a comment, so the whole output can be pasted or sourced."""

from __future__ import annotations

import difflib
import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from kernlint.inductor import settings
from kernlint.model.device import Release
from kernlint.model.verification import VariantRow
from kernlint.probe.changes.change import Change
from kernlint.remedy.proposals.proposal import Proposal
from kernlint.remedy.recommend import Choice, Recommendation
from kernlint.remedy.script.literals import apply_call, global_settings, literal
from kernlint.text import plural, wrapped

_WIDTH = 108
_MOST_OTHERS = 4
_TRADES: dict[object, str] = {("worse", "better"): "time for memory", ("better", "worse"): "memory for time"}


def render_fix(change: Change, style: str, release: Release | None) -> str:
    if style == "json":
        return json.dumps(change.to_document(), indent=2) + "\n"
    lines = list(_SETTINGS[style](change.options, release)) if change.options else []
    if change.needs_apply:
        call = ["import kernlint", *apply_call(change)]
        if style in ("env", "vllm"):
            heading = "This part has no setting. Put it in the program, before it compiles:"
            call = _for_the_program(heading, call)
        lines = [*call, *([""] if lines else []), *lines]
    return "".join(f"{line}\n" for line in lines)


def explain_recommendation(recommended: Recommendation) -> Iterator[str]:
    change, choices = recommended.change, recommended.choices
    release = f"torch {recommended.release}: " if recommended.release else ""
    cured = sum(choice.chosen is not None for choice in choices)
    yield from comment(f"{release}a fix for {cured} of {plural(len(choices), 'finding')}")
    for choice in choices:
        yield from ("#", *_choice(choice))
    if change.options and change.kernels:
        yield "#"
        yield "# The settings may change other kernels: run `kernlint fix` again on a new dump."
    if change or any(choice.others for choice in choices):
        yield "#"
        yield "# Nothing here has been timed, and no remedy wins everywhere: `kernlint verify` measures them."


def explain_result(change: Change, path: str, best: VariantRow | None, estimated: bool) -> list[str]:
    """For `--from`. `best` is the variant of a verification that `change` comes from."""
    if not change:
        beat = "is estimated to beat" if estimated else "beat"
        return comment(f"Nothing in {path} {beat} the program as it is.")
    facts = ["estimated, not measured: `kernlint verify` on a GPU confirms it"] if estimated else []
    if best and (trade := _TRADES.get((best.time_verdict, best.memory_verdict))):
        facts.append(f"it trades {trade}")
    conditions = (best and best.conditions) or [settings.affects(change.options)]
    facts += [f"also: {condition}" for condition in conditions if condition]
    return _listed(f"from {path}: {change}", facts)


def comment(text: str, indent: str = "") -> list[str]:
    """Input text cannot break out of these lines."""
    return [f"# {line}" for line in wrapped(" ".join(text.split()), _WIDTH, indent, indent + "    ")]


def render_diff(path: bytes, before: bytes, after: bytes) -> bytes:
    """A patch, in the file's own encoding and line endings."""
    lines = difflib.diff_bytes(
        difflib.unified_diff, before.splitlines(True), after.splitlines(True), path, path
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _choice(choice: Choice) -> list[str]:
    finding, chosen = choice.finding, choice.chosen
    facts = [f"not chosen: {choice.passed_over}"] if choice.passed_over else []
    if chosen is not None:
        facts.append(f"fix: {chosen.summary}")
        facts += [f"also: {chosen.caveat}"] if chosen.caveat else []
    else:
        facts += [f"by hand: {remedy.summary}" for remedy in finding.remedies if remedy.kind == "source"]
    others = [other for other in choice.others if not other.change.kernels]
    facts += [f"{'or' if chosen else 'to measure'}: {_summary(other)}" for other in others[:_MOST_OTHERS]]
    if not facts:
        facts.append(f"no setting cures this; see `kernlint explain {finding.rule}`")
    return _listed(f"{finding.rule} at {finding.user_line or finding.location}: {finding.message}", facts)


def _listed(heading: str, facts: list[str]) -> list[str]:
    return comment(heading) + [line for fact in facts for line in comment(fact, "  ")]


def _summary(proposal: Proposal) -> str:
    """With the setting in front, unless the summary names it."""
    change, summary = proposal.change, proposal.summary
    if change.needs_apply:
        return f"{apply_call(change)[0]}: {summary}"
    return summary if all(name in summary for name in change.options) else f"{change}: {summary}"


def _options(options: Mapping[str, Any], _release: Release | None) -> Iterator[str]:
    if only_global := {name: value for name, value in options.items() if settings.is_only_global(name)}:
        yield "# These work only as global settings."
        yield from global_settings(only_global)
    if not (options := {name: value for name, value in options.items() if name not in only_global}):
        return
    yield "# torch refuses mode= beside options=; `kernlint fix --write FILE` merges the two."
    line = f"model = torch.compile(model, options={literal(options)})"
    if len(line) <= _WIDTH:
        yield line
        return
    yield from ("model = torch.compile(", "    model,", "    options={")
    yield from (f"        {literal(name)}: {literal(value)}," for name, value in options.items())
    yield from ("    },", ")")


def _config(options: Mapping[str, Any], _release: Release | None) -> Iterator[str]:
    yield "# These are global. A config.patch around the forward alone would miss the backward."
    yield from global_settings(options)


def _environment(options: Mapping[str, Any], release: Release | None) -> Iterator[str]:
    rest = {}
    for name, value in options.items():
        variable = release and settings.variable(name, release)
        if variable and isinstance(value, int):
            yield f"export {variable}={int(value)}"
        else:
            rest[name] = value
    if rest:
        heading = "No environment variable sets these. Put them in the program:"
        yield from _for_the_program(heading, global_settings(rest))


def _vllm(options: Mapping[str, Any], _release: Release | None) -> Iterator[str]:
    if done := [name for name in options if name in settings.DONE_BY_VLLM]:
        yield from comment(f"Left out, as vLLM does this by itself: {', '.join(done)}.")
    if unreachable := [name for name in options if settings.is_only_global(name)]:
        yield from comment(f"Left out, as vLLM's flag cannot set it: {', '.join(unreachable)}.")
    if passed := {name: value for name, value in options.items() if name not in (*done, *unreachable)}:
        yield "# An argument of `vllm serve`. In Python, pass the same table as LLM(compilation_config=...)."
        yield f"--compilation-config {shlex.quote(json.dumps({'inductor_compile_config': passed}))}"


def _for_the_program(heading: str, code: list[str]) -> list[str]:
    return [*comment(heading), *(f"#   {line}" for line in code)]


_SETTINGS = {"options": _options, "config": _config, "env": _environment, "vllm": _vllm}
