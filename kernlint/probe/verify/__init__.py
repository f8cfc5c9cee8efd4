"""The plug-in behind `kernlint verify`, which `experiment.verify.program` drives."""

from __future__ import annotations

from typing import Any


def install(settings: dict[str, Any]) -> None:
    from ..bootstrap import in_compile_worker

    if in_compile_worker():
        return
    if "preview" in settings:
        from .environment import seed
        from .variants import hold_for_preview

        seed(settings["seed"])
        hold_for_preview(settings["preview"], settings["niceness"])
    else:
        from .controller import Controller

        Controller(settings).install()
