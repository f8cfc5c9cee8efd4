"""Running the user's Python, or any command, with the probe inside."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.probe.hooks import CONTROL_VARIABLE
from kernlint.runtime.process_tree import ProcessTree
from kernlint.runtime.python_path import guard_python_path
from kernlint.runtime.sandbox.session import Sandbox

STARTUP_FOLDER = Path(__file__).resolve().parent.parent / "probe" / "startup"
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_SCANS = 1.0
_SECONDS_FOR_OTHER_RANKS = 120.0  # after one rank has stopped; a rank that takes no steps never does
_SECONDS_AFTER_INTERRUPT = 10.0
_LINES_OF_ERROR = 15

Environment = Mapping[str, str | None]  # changes to ours; None removes a variable
Stream = IO[Any] | int | None


@dataclass(frozen=True, slots=True)
class Outcome:
    status: int  # as a shell reports it: 128 + N for signal N. 0 if `stopped`
    seconds: float
    stopped: bool  # the probe ended it, by `stop_program`
    timed_out: bool
    probed: int  # processes that imported torch with the probe inside
    interrupted: bool = False  # by Ctrl-C
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # that the probe left, by kind


def find_python(python: str | None = None) -> str:
    """The interpreter that `--python` names: a path, a command or an environment's folder. Default: ours."""
    if python is None:
        return sys.executable
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python")) or shutil.which(path)
    if found is None:
        raise KernlintError(f"no Python at {python}: give --python the interpreter that has torch")
    return os.path.abspath(found)  # links are kept: they are what selects a virtual environment


def python_first_on_path(python: str | None) -> dict[str, str]:
    """The change of environment that makes a command's `python` and `torchrun` those of `--python`."""
    if python is None:
        return {}
    return {"PATH": os.path.dirname(find_python(python)) + os.pathsep + os.environ.get("PATH", os.defpath)}


def run_command(
    command: Sequence[str],
    plugins: Mapping[str, Any] | None = None,
    *,
    sandbox: Sandbox | None,
    env: Environment | None = None,
    cwd: str | Path | None = None,
    timeout: float | None = None,
    stdout: Stream = None,
    stderr: Stream = None,
    foreground: bool = False,
    on_poll: Callable[[], object] | None = None,
) -> Outcome:
    """Run `command`. Each Python under it that imports torch calls `probe.NAME.install(settings)`.

    `plugins` maps each NAME to its settings, which must be JSON. `stdout` and `stderr` are files, ours
    by default. `on_poll` is called ten times a second. Nothing is left running, however this ends:
    not even if this process is killed.

    `sandbox` is None only for a run that the user means to be real, or that runs none of their programs.

    A `foreground` command behaves as if the user had typed it: it reads our input, handles Ctrl-C
    itself, and may leave processes behind when it exits of its own accord.
    """
    with tempfile.TemporaryDirectory(prefix="kernlint-", ignore_cleanup_errors=True) as folder:
        control = Path(folder).resolve()
        words, environment = command, _environment(command, env or {}, control)
        if sandbox:
            words, environment = sandbox.enclose(command, environment, control)
            plugins = {"sandboxed": str(sandbox.notes), **(plugins or {})}
        write_atomically(control / "plugins.json", json.dumps(plugins or {}))
        write_atomically(control / "owner", str(os.getpid()))
        began = time.monotonic()
        with _killed_at_the_end(control, sandbox) as tree:
            try:
                process = subprocess.Popen(
                    words,
                    env=environment,
                    cwd=cwd,
                    stdin=None if foreground else subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=not foreground,
                )
            except OSError as error:
                raise KernlintError(f"cannot run {command[0]}: {error.strerror or error}") from error
            tree.add(process.pid)
            try:
                ending = _wait(process, tree, control, timeout, on_poll)
            except KeyboardInterrupt:
                if not foreground:
                    raise
                ending = _wait_after_interrupt(process)
            tree.may_run_on = foreground and ending == "exited" and not sandbox
        process.wait()
        if sandbox:
            sandbox.raise_if_it_never_ran(command)
        status = process.returncode if process.returncode >= 0 else 128 - process.returncode
        kinds = {path.name.partition(".")[0] for path in control.glob("*.note")}
        return Outcome(
            status={"stopped": 0, "killed after interrupt": 128 + signal.SIGINT}.get(ending, status),
            seconds=time.monotonic() - began,
            stopped=ending == "stopped",
            timed_out=ending == "timed out",
            probed=len(_notes(control, "probed")),
            interrupted="interrupt" in ending,
            notes={kind: [*_notes(control, kind).values()] for kind in kinds},
        )


def run_probe(
    module: str,
    request: Any = None,
    *,
    python: str | None = None,
    env: Environment | None = None,
    timeout: float | None = None,
    on_poll: Callable[[], object] | None = None,
) -> Any:
    """Return what `probe.MODULE.main(request)` returns in the user's Python. Both must be JSON.

    What the child prints is shown only in the error for a failure.
    """
    interpreter = find_python(python)
    with tempfile.TemporaryDirectory(prefix="kernlint-") as folder:
        request_path, reply_path, log_path = (Path(folder, name) for name in ("request", "reply", "log"))
        request_path.write_text(json.dumps(request), encoding="utf-8")
        with log_path.open("wb") as log:
            outcome = run_command(
                probe_command(interpreter, module, request_path, reply_path),
                sandbox=None,
                env=env,
                timeout=timeout,
                stdout=log,
                stderr=log,
                on_poll=on_poll,
            )
        if reply_path.exists():
            return json.loads(reply_path.read_text(encoding="utf-8"))
        raise KernlintError(_failure(interpreter, outcome, log_path.read_text("utf-8", "replace")))


def probe_command(python: str, module: str, request: Path, reply: Path) -> list[str]:
    """The command behind `run_probe`, for `run_command`."""
    return [python, str(STARTUP_FOLDER / "run_module.py"), module, str(request), str(reply)]


def _failure(python: str, outcome: Outcome, log: str) -> str:
    if outcome.timed_out:
        return f"{python} did not finish in {outcome.seconds:.0f} s"
    lines = log.strip().splitlines()[-_LINES_OF_ERROR:]
    for library in ("torch", "triton"):
        if lines and lines[-1].endswith(f"No module named '{library}'"):
            return f"{python} has no {library}: give --python the interpreter that has it"
    return "\n".join([f"{python} ended with status {outcome.status} and no result", *lines])


def _environment(command: Sequence[str], changes: Environment, control: Path) -> dict[str, str]:
    merged = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    merged["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP_FOLDER), merged.get("PYTHONPATH")]))
    merged[CONTROL_VARIABLE] = str(control)
    return {**merged, **guard_python_path(command, merged, STARTUP_FOLDER)}


@contextlib.contextmanager
def _killed_at_the_end(control: Path, sandbox: Sandbox | None) -> Iterator[ProcessTree]:
    """Entered before the command starts: a signal may come before `Popen` has returned."""

    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    # By default these signals end Python on the spot, which would leave the command running.
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    tree, folders = ProcessTree(str(control)), (sandbox.scratch, sandbox.shared_memory) if sandbox else ()
    with handling_signals(fatal, leave), tree.watched(folders):
        try:
            yield tree
        finally:
            if not tree.may_run_on:
                with handling_signals([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], lambda *_: None):
                    tree.kill()


def _wait_after_interrupt(process: subprocess.Popen[bytes]) -> str:
    """The terminal has interrupted the program too: let it finish in its own way."""
    try:
        process.wait(_SECONDS_AFTER_INTERRUPT)
    except subprocess.TimeoutExpired:
        return "killed after interrupt"
    return "interrupted"


def _wait(
    process: subprocess.Popen[bytes],
    tree: ProcessTree,
    control: Path,
    timeout: float | None,
    on_poll: Callable[[], object] | None,
) -> str:
    began = scanned = time.monotonic()
    first_stop = None
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        now = time.monotonic()
        if on_poll:
            on_poll()
        if stopped := _notes(control, "stopped"):
            first_stop = first_stop or now
            alive = tree.refresh(find_orphans=True)
            behind = (_notes(control, "stepping").keys() & alive) - stopped.keys()
            complete = not behind and all(ranks and len(stopped) >= int(ranks) for ranks in stopped.values())
            # One more poll lets a `tee` in the user's script pass on the last output.
            if (complete and now > first_stop) or now - first_stop > _SECONDS_FOR_OTHER_RANKS:
                return "stopped"
        if process.returncode is not None:
            return "stopped" if stopped and process.returncode == 0 else "exited"
        if timeout is not None and now - began > timeout:
            return "timed out"
        if now - scanned > _SECONDS_BETWEEN_SCANS:
            tree.refresh()
            scanned = now


def _notes(control: Path, kind: str) -> dict[int, str]:
    """By process, oldest first. `probe.hooks.leave_note` writes them."""
    paths = sorted(control.glob(f"{kind}.*.note"), key=os.path.getmtime)
    return {int(path.name.split(".")[1]): path.read_text("utf-8", "replace") for path in paths}


@contextlib.contextmanager
def handling_signals(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    allowed = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if allowed}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
