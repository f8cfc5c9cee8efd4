"""Loading `FILE.py:FUNCTION`, a function with no arguments that returns the step to run."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class TargetError(Exception):
    """The target is not what it should be. The message says all: a traceback would add nothing."""


def load_step(target: str) -> Callable[[], Any]:
    path, _, name = target.rpartition(":")
    module = _import_file(os.path.abspath(path))
    build = getattr(module, name, None)
    if not callable(build):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        close = difflib.get_close_matches(name, functions, 1)
        raise TargetError(f"{path} has no function {name}" + (f"; did you mean {close[0]}?" if close else ""))
    _require_no_arguments(build, target)
    step: Callable[[], Any] = build()
    if not callable(step):
        raise TargetError(
            f"{target} must return the step to run, a function; it returned {type(step).__name__}"
        )
    _require_no_arguments(step, f"the step that {target} returns")
    return step


def _require_no_arguments(function: Callable[..., Any], what: str) -> None:
    try:
        signature = inspect.signature(getattr(function, "forward", function), follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind()
    except TypeError as error:
        raise TargetError(f"{what} must take no arguments ({error})") from None


def _import_file(path: str) -> ModuleType:
    """As `python FILE` or `python -m` would see it, but not as `__main__`, whose code is for a real run."""
    root, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    parts = [name]
    while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier():
        root, package = os.path.split(root)
        parts.insert(0, package)
    sys.argv = [path]
    sys.path[:0] = dict.fromkeys([root, os.getcwd()])
    if len(parts) > 1 and name.isidentifier() and parts[0] not in sys.modules:
        sys.path.append(os.path.dirname(path))
        return importlib.import_module(".".join(parts))
    if name in sys.modules or not name.isidentifier():  # such as a target called `random.py`
        name = "kernlint_target"
    sys.path.insert(0, os.path.dirname(path))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
