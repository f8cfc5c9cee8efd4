"""Reaching into torch. What decides is whether its functions are as expected, and never its version."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .edit import FixError, Installer

_wrapped: set[tuple[str, object]] = set()
_warned: set[str] = set()


class TorchMismatch(FixError):
    """The fix is well formed, and this torch cannot take it."""


def find(path: str, *parameters: str) -> Any:
    """What `module:Class.method` names, provided that its parameters start with these."""
    try:
        found = pkgutil.resolve_name(path)
        if not parameters or tuple(inspect.signature(found).parameters)[: len(parameters)] == parameters:
            return found
    except (ImportError, AttributeError, TypeError, ValueError):
        pass
    raise TorchMismatch(
        f"{path.replace(':', '.')} is not what kernlint expects in torch {sys.modules['torch'].__version__}: "
        "upgrade kernlint, or use `kernlint fix --settings-only`"
    )


def wrapping(path: str, parameters: str, wrapper: Callable[..., Any]) -> Installer:
    """Check the function at `path`, and return what sends its calls through `wrapper(original, ...)`.

    A wrapper is never taken off, as others may wrap it in turn. With no fix in force it only passes calls on.
    """
    find(path, *parameters.split())
    module, _, names = path.partition(":")
    owner, _, name = names.rpartition(".")

    @contextlib.contextmanager
    def wrap() -> Iterator[None]:
        if (path, wrapper) not in _wrapped:
            _wrapped.add((path, wrapper))
            original = find(path)
            wrapped = functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
            setattr(find(f"{module}:{owner}"), name, wrapped)
        yield

    return wrap()


def failsafe(function: Callable[..., Any]) -> Callable[..., Any]:
    """A signature does not show every change in torch. A fault gives None, and compiling goes on."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            message = f"kernlint.apply left a part of the fix out, as it failed on this torch: {error!r}"
            warn_once(message, "fault")
            return None

    return call


def warn_once(message: str, topic: str | None = None) -> None:
    if (topic or message) not in _warned:
        _warned.add(topic or message)
        try:
            warnings.warn(message, stacklevel=3)
        except Warning:  # under `-W error`
            print(message, file=sys.stderr)
