"""kernlint: a linter for the code that torch.compile generates.

Each name is imported on first use, so that `import kernlint` costs a training script nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kernlint._version import __version__
from kernlint.errors import KernlintError

if TYPE_CHECKING:
    from kernlint.engine.capturing import capture
    from kernlint.engine.pipeline import analyze
    from kernlint.engine.result import Report
    from kernlint.model.finding import Finding
    from kernlint.remedy.apply import apply

__all__ = ["Finding", "KernlintError", "Report", "__version__", "analyze", "apply", "capture"]

_HOMES = {
    "Finding": "kernlint.model.finding",
    "Report": "kernlint.engine.result",
    "analyze": "kernlint.engine.pipeline",
    "apply": "kernlint.remedy.apply",
    "capture": "kernlint.engine.capturing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernlint' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
