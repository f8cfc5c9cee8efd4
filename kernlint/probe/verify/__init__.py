"""The plug-in behind `kernlint verify`, which `experiment.verify.program` drives."""

from __future__ import annotations

import random
import sys
from typing import Any

from .. import bootstrap
from ..hooks import when_imported


def install(settings: dict[str, Any]) -> None:
    if bootstrap.in_compile_worker():
        return
    if "preview" in settings:
        from .variants import hold_for_preview

        hold_for_preview(settings["preview"], settings["niceness"])
    else:
        from .controller import Controller

        Controller(settings).install()
    seed = settings["seed"] + (bootstrap.rank() or 0)
    random.seed(seed)
    sys.modules["torch"].manual_seed(seed)
    when_imported("numpy.random", lambda module: module.seed(seed))
