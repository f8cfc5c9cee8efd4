"""Running a command, or a `FILE.py:FUNCTION`, so that it leaves a capture folder."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from kernlint.analysis.cards import find_card
from kernlint.capturing.failure import failure_of
from kernlint.capturing.folder import CaptureDraft, drafting
from kernlint.capturing.result import Captured, finish, require_success
from kernlint.capturing.stand_in import fake_environment, fake_settings, inductor_cache
from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.model.device import Card
from kernlint.probe.redaction import in_command, redact
from kernlint.probe.steps.watcher import parse_unit
from kernlint.runtime import child
from kernlint.runtime.sandbox.policy import DEFAULT_POLICY, Policy
from kernlint.runtime.sandbox.session import Sandbox, sandboxed

_TARGET = re.compile(r"(.+\.py):(\w+)")
_RANKS_ASSUMED = 2
_STOPPED_AT_A_SIZE = {"wants_sizes", "can_make_up"}  # the probe's notes
_LINES_OF_OUTPUT = 15


def is_target(word: str) -> bool:
    return _TARGET.fullmatch(word) is not None


def capture_for_real(
    target: str | Sequence[str],
    folder: str | Path,
    python: str | None,
    *,
    steps: int | None,
    step: str | None,
    policy: Policy,
) -> Captured:
    """A command runs in the foreground, as if it had been typed, and its failure is no error here.

    `FILE.py:FUNCTION` runs in the sandbox, and so does a command that `steps` cuts short.
    """
    is_command = not isinstance(target, str)
    env = child.python_first_on_path(python)
    _check(target, step, env, None)
    with (
        drafting(folder) as draft,
        nullcontext() if is_command and not steps else sandboxed(policy, [draft.path]) as sandbox,
    ):
        command, plugins = _command_and_plugins(target, python, draft, sandbox, steps=steps, step=step)
        outcome = child.run_command(command, plugins, sandbox=sandbox, env=env, foreground=is_command)
        captured = finish(draft, outcome, sandbox)
        return captured if is_command else require_success(target, captured, names_folder=True)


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
    if sys.platform != "linux":
        raise KernlintError(
            "capturing for an absent GPU needs Linux: torch has CUDA wheels with Triton only there"
        )
    env = {**child.python_first_on_path(python), **(env or {})}
    _check(target, step, env, cwd)
    words = [target] if isinstance(target, str) else list(target)

    def run(draft: CaptureDraft, ranks: int | None, log: IO[bytes], make_up: bool = False) -> Captured:
        with sandboxed(policy, [draft.path, inductor_cache()], with_dependencies) as sandbox:
            command, recording = _command_and_plugins(
                target, python, draft, sandbox, steps=steps, step=step, world_size=ranks
            )
            outcome = child.run_command(
                command,
                {"fake": fake_settings(card, ranks, make_up), **recording, **(plugins or {})},
                sandbox=sandbox,
                env=fake_environment(card, env, sandbox.scratch),
                cwd=cwd,
                timeout=timeout,
                stdout=None if show_output else log,
                stderr=None if show_output else log,
                on_poll=on_poll,
            )
            notes = outcome.notes
            wants_ranks = not ranks and not outcome.stopped and "wants_ranks" in notes
            failed = "overtime" not in notes and failure_of(outcome, None) is not None
            wants_values = failed and not make_up and notes.keys() >= _STOPPED_AT_A_SIZE
            if outcome.interrupted or not (wants_ranks or wants_values):
                log.seek(0)
                last_lines = log.read().decode(errors="replace").splitlines()[-_LINES_OF_OUTPUT:]
                output = redact("\n".join(last_lines), sandbox.secrets() | in_command(words)).splitlines()
                captured = require_success(target, finish(draft, outcome, sandbox), show_output, output)
                return replace(captured, dependencies=sandbox.dependencies(words))
        if show_output:
            change = f"as rank 0 of {_RANKS_ASSUMED}" if wants_ranks else "with made-up values for that size"
            print(f"kernlint: running the program again, {change}", file=sys.stderr)
        draft.clear()
        return run(draft, _RANKS_ASSUMED if wants_ranks else ranks, log, make_up or wants_values)

    with drafting(folder) as draft, tempfile.TemporaryFile() as log:
        return run(draft, world_size, log)


def _check(
    target: str | Sequence[str], step: str | None, env: child.Environment, cwd: str | Path | None
) -> None:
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
    if step is not None:
        try:
            parse_unit(step)
        except ValueError as error:
            raise KernlintError(f"--step {error}") from error


def _command_and_plugins(
    target: str | Sequence[str],
    python: str | None,
    draft: CaptureDraft,
    sandbox: Sandbox | None,
    **settings: Any,
) -> tuple[Sequence[str], dict[str, Any]]:
    """A plug-in records every Python that a command starts. The probe calls and records a function itself."""
    settings["folder"] = os.path.abspath(draft.path)
    if not isinstance(target, str):
        return target, {"capture.command": settings}
    assert sandbox is not None
    write_atomically(request := sandbox.scratch / "request", json.dumps({"target": target, **settings}))
    return child.probe_command(child.find_python(python), "capture.target", request, Path(os.devnull)), {}
