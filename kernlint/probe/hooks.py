"""Watching a program from the inside without changing what it does."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

# Names a folder that holds `plugins.json`, and in which processes leave notes for `runtime.child`.
CONTROL_VARIABLE = "KERNLINT_PROBE"
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
faults: list[str] = []  # what went wrong in the probe, for plug-ins to pass on
_before: dict[str, Callable[[], object]] = {}
_waiting: dict[str, list[Callable[[Any], object]]] = {}


def note_path(kind: str) -> str:
    return os.path.join(os.environ.get(CONTROL_VARIABLE, os.devnull), f"{kind}.{os.getpid()}.note")


def leave_note(kind: str, text: str = "") -> None:
    """Tell `runtime.child` something. On a full disk the note may be there without its text."""
    if os.path.isdir(os.path.dirname(path := note_path(kind))):
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


def report_fault(what: str, error: BaseException) -> None:
    """Say once that the probe could not do `what`. KERNLINT_DEBUG=1 adds the traceback."""
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        with contextlib.suppress(OSError):
            leave_note("unwritten", error.strerror or "")
    if any(fault.startswith(f"{what}: ") for fault in faults):
        return
    faults.append(f"{what}: {type(error).__name__}: {error}")
    with contextlib.suppress(OSError, ValueError):
        print(f"kernlint: probe fault in {faults[-1]}; the program goes on", file=sys.stderr)
        if os.environ.get("KERNLINT_DEBUG"):
            import traceback

            traceback.print_exception(error)


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but a fault in it is reported and gives None: it never reaches the user's program."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            report_fault(getattr(function, "__qualname__", "a callback"), error)
            return None

    hide_from_dynamo(call, callees_too=True)
    return call


def wrap(
    owner: Any,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
) -> None:
    """Run `before(*args)` and `after(result, *args)`, guarded, around every call of `owner.name`.

    `after` also runs when the call raises, with None for its result.
    """
    original = getattr(owner, name)
    enter, leave = before and guarded(before), after and guarded(after)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if enter:
            enter(*args)
        result = None
        try:
            result = original(*args, **kwargs)
            return result
        finally:
            if leave:
                leave(result, *args)

    hide_from_dynamo(watched, callees_too=False)
    setattr(owner, name, watched)


def patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Make every call of `owner.name` a call of `replacement(original, *args, **kwargs)`, unguarded."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    hide_from_dynamo(patched, callees_too=False)
    setattr(owner, name, patched)


def hide_from_dynamo(function: Any, callees_too: bool) -> None:
    """Inside a compiled region Dynamo compiles every frame that it meets, which would include ours."""
    with contextlib.suppress(KeyError, AttributeError):  # torch is not imported yet, or has no such switch
        dynamo = sys.modules["torch"]._C._dynamo.eval_frame
        action = dynamo._FrameAction
        strategy = dynamo._FrameExecStrategy(action.SKIP, action.SKIP if callees_too else action.DEFAULT)
        dynamo.set_code_exec_strategy(function.__code__, strategy)


def running_frames() -> Iterator[FrameType]:
    """The calling thread's, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Call `callback(module)`, guarded, as soon as the module has been imported: now, if it has."""
    if name in sys.modules:
        guarded(callback)(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def before_import(name: str, callback: Callable[[], object]) -> None:
    """Call `callback()` when Python first looks for a module that `when_imported` waits for."""
    if name in sys.modules:
        callback()
    else:
        _before[name] = callback


class _ImportFinder:
    def __init__(self) -> None:
        self._searching: set[str] = set()  # other tools' finders also ask all the rest

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            if name in _before:
                _before.pop(name)()
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    loader: Any = spec.loader and _NotifyingLoader(spec.loader)
                    spec.loader = loader
                    return spec
            return None
        finally:
            self._searching.discard(name)


class _NotifyingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(name, ()):
            guarded(callback)(sys.modules.get(name, module))


_FINDER = _ImportFinder()
