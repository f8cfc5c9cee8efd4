"""Python imports this file at start-up when its folder is on PYTHONPATH.

It offers the folder above as the package `kernlint_probe`, and nothing else of kernlint: the user's
Python may be another version, with other libraries, or with a kernlint of its own.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "kernlint_probe"


def _start_probe() -> None:
    if sys.version_info[:2] < (3, 10) or _PACKAGE in sys.modules:
        return  # a script may run any old Python on its way to the one that has torch
    init = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, init)
    if spec and spec.loader:
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_PACKAGE])
        importlib.import_module(_PACKAGE + ".bootstrap").start()


def _run_shadowed_sitecustomize() -> None:
    places = [os.path.abspath(entry) for entry in sys.path]
    later = places[places.index(_HERE) :] if _HERE in places else places
    spec = importlib.machinery.PathFinder.find_spec(__name__, [entry for entry in later if entry != _HERE])
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    try:
        _start_probe()
    finally:
        _run_shadowed_sitecustomize()
