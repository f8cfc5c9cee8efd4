"""Running a command, or a `FILE.py:FUNCTION`, so that it leaves a capture folder."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from kernlint.analysis.cards import find_card
from kernlint.capturing.folder import Draft, drafting
from kernlint.capturing.result import Captured, summarize
from kernlint.capturing.stand_in import fake_environment, fake_settings, inductor_cache, require_linux
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.model.device import Card
from kernlint.probe.redaction import in_command, redact, shown_command
from kernlint.probe.steps.watcher import parse_unit
from kernlint.runtime import child
from kernlint.runtime.sandbox.policy import DEFAULT_POLICY, Policy
from kernlint.runtime.sandbox.session import Sandbox, sandboxed
from kernlint.runtime.sandbox.withheld import Withheld

_TARGET = re.compile(r"(.+\.py):(\w+)")
_RANKS_ASSUMED = 2
_LINES_OF_OUTPUT = 15
NOT_PROBED = (
    "no Python imported torch with the probe inside. The probe travels in PYTHONPATH, so it misses a Python "
    "started with -I or -E, in a container or over ssh, or by a script that replaces PYTHONPATH instead of "
    "adding to it"
)


def is_target(word: str) -> bool:
    return _TARGET.fullmatch(word) is not None


def capture_plugins(folder: str | Path, steps: int | None = None, step: str | None = None) -> dict[str, Any]:
    """What to give `child.run_command` so that it captures into a prepared folder."""
    if step is not None:
        try:
            parse_unit(step)
        except ValueError as error:
            raise KernlintError(f"--step {error}") from error
    return {"capture": {"folder": os.path.abspath(folder), "steps": steps, "step": step}}


def capture_command(
    command: Sequence[str],
    folder: str | Path,
    *,
    steps: int | None = None,
    step: str | None = None,
    python: str | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Captured:
    """Run `command` in the foreground, as if it had been typed. Its failure is no error here.

    With `steps` it is cut short, and so runs in the sandbox.
    """
    env = child.python_first_on_path(python)
    _require(command, env, None)
    capture_plugins(folder, steps, step)
    with drafting(folder) as draft, sandboxed(policy, [draft.path]) if steps else nullcontext() as sandbox:
        plugins = {**capture_plugins(draft.path, steps, step), "capture.failures": None}
        outcome = child.run_command(command, plugins, sandbox=sandbox, env=env, foreground=True)
        return _finish(draft, outcome, sandbox)


def capture_target(
    target: str,
    folder: str | Path,
    python: str | None = None,
    *,
    steps: int | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Captured:
    """Run `FILE.py:FUNCTION` on real tensors."""
    _require(target, {}, None)
    python = child.find_python(python)
    with drafting(folder) as draft, sandboxed(policy, [draft.path]) as sandbox:
        command = _target_command(target, python, draft, steps, None, sandbox)
        return _succeeded(target, _finish(draft, child.run_command(command, sandbox=sandbox), sandbox), True)


def capture_without_gpu(
    target: str | Sequence[str],
    card: Card | str,
    folder: str | Path,
    python: str | None = None,
    cwd: str | Path | None = None,
    *,
    steps: int | None = None,
    step: str | None = None,
    world_size: int | None = None,
    show_output: bool = False,
    plugins: Mapping[str, Any] | None = None,
    env: child.Environment | None = None,
    policy: Policy = DEFAULT_POLICY,
    with_dependencies: bool = False,
    timeout: float | None = None,
    on_poll: Callable[[], object] | None = None,
) -> Captured:
    """Generate the CUDA code of a command or of `FILE.py:FUNCTION` for `card`, on fake tensors.

    More `plugins` of the probe are installed before the program runs. Without `steps` it runs until
    compilation has settled.
    """
    card = find_card(card) if isinstance(card, str) else card
    require_linux()
    env = {**child.python_first_on_path(python), **(env or {})}
    _require(target, env, cwd)
    capture_plugins(folder, steps, step)
    words = [target] if isinstance(target, str) else list(target)

    def run(draft: Draft, ranks: int | None, log: IO[bytes]) -> Captured:
        with sandboxed(policy, [draft.path, inductor_cache()], with_dependencies) as sandbox:
            installed, command = {"fake": fake_settings(card, ranks)}, words
            if isinstance(target, str):
                command = _target_command(target, child.find_python(python), draft, steps, ranks, sandbox)
            else:
                installed["capture.without_gpu"] = capture_plugins(draft.path, steps, step)["capture"]
                installed["capture.failures"] = {}
            outcome = child.run_command(
                command,
                {**installed, **(plugins or {})},
                sandbox=sandbox,
                env=fake_environment(card, env, sandbox.scratch),
                cwd=cwd,
                timeout=timeout,
                stdout=None if show_output else log,
                stderr=None if show_output else log,
                on_poll=on_poll,
            )
            if ranks or "wants_ranks" not in outcome.notes or outcome.stopped:
                log.seek(0)
                last_words = log.read().decode(errors="replace").splitlines()[-_LINES_OF_OUTPUT:]
                output = redact("\n".join(last_words), sandbox.secrets() | in_command(words)).splitlines()
                name = target if isinstance(target, str) else shown_command(target)
                captured = _succeeded(name, _finish(draft, outcome, sandbox), show_output, output)
                return replace(captured, dependencies=sandbox.dependencies(words))
        draft.clear()
        return run(draft, _RANKS_ASSUMED, log)

    with drafting(folder) as draft, tempfile.TemporaryFile() as log:
        return run(draft, world_size, log)


def _require(target: str | Sequence[str], env: child.Environment, cwd: str | Path | None) -> None:
    if isinstance(target, str):
        if not (parts := _TARGET.fullmatch(target)):
            raise KernlintError(f"{target} is not a target: give FILE.py:FUNCTION, such as model.py:build")
        if not os.path.isfile(Path(cwd or "", parts[1])):
            raise KernlintError(f"cannot capture {target}: there is no file {parts[1]}")
        return
    program, as_file = target[0], os.path.join(cwd or "", target[0])
    if shutil.which(as_file if os.sep in program else program, path=env.get("PATH")) is None:
        hint = f"; did you mean `python {program}`?" if program.endswith(".py") else ""
        reason = "it is not executable" if os.path.exists(as_file) else "there is no such command"
        raise KernlintError(f"cannot run {program}: {reason}{hint}")


def _target_command(
    target: str, python: str, draft: Draft, steps: int | None, world_size: int | None, sandbox: Sandbox
) -> list[str]:
    settings = {
        "target": target,
        "folder": os.path.abspath(draft.path),
        "steps": steps,
        "world_size": world_size,
    }
    write_atomically(request := sandbox.scratch / "request", json.dumps(settings))
    return child.probe_command(python, "capture.target", request, Path(os.devnull))


def _finish(draft: Draft, outcome: child.Outcome, sandbox: Sandbox | None) -> Captured:
    if causes := outcome.notes.get("unwritten"):
        kept = "; the earlier capture is kept" if draft.keeps_earlier else ""
        raise KernlintError(
            f"cannot write the capture to {draft.folder}: {causes[0] or 'the disk is full'}{kept}"
        )
    withheld = sandbox.withheld() if sandbox else Withheld()
    draft.assume(withheld.sentences())
    captured = replace(summarize(draft.path, outcome), withheld=withheld)
    if captured.failure:
        draft.finish(f"the captured program failed: {_first_line(captured.failure)}", failed=True)
        advice = sandbox.advice(captured.failure) if sandbox else None
        captured = replace(captured, failure="\n".join(filter(None, (captured.failure, advice))))
    else:
        draft.finish(captured.gap and _first_line(captured.gap))
    return replace(captured, folder=draft.folder, kept_earlier=draft.keeps_earlier)


def _first_line(text: str) -> str:
    return text.splitlines()[0].rstrip(":")


def _succeeded(name: str, captured: Captured, names_folder: bool, output: Sequence[str] = ()) -> Captured:
    """`captured`, or else the error that says what went wrong."""
    assert captured.outcome is not None
    notes = captured.outcome.notes
    if captured.failure:
        lines = [f"cannot capture {name}: {captured.failure}"]
        if "failure" not in notes and "refusal" not in notes and not any(notes.get("crash", ())):
            lines += output
        elif " raised " in captured.failure and is_target(name):
            lines.append("KERNLINT_DEBUG=1 shows the traceback.")
    elif captured.graphs or captured.compiler_events:
        return captured
    elif is_target(name):
        lines = [f"{name} compiled nothing: its step must call what `torch.compile` returns"]
    else:
        reason = "the program ran nothing under `torch.compile`" if captured.outcome.probed else NOT_PROBED
        lines = [f"nothing was captured from {name}: {captured.gap or reason}"]
    if names_folder and captured.kept_earlier:
        lines.append(f"The earlier capture in {captured.folder} is kept.")
    elif names_folder and captured.graphs:
        lines.append(f"What was compiled before that is in {captured.folder}.")
    raise KernlintError("\n".join(lines))
