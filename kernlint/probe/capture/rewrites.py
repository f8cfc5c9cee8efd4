"""What `rewrite=` decided in the graph that is being compiled, whether the program or verify asked for it."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..changes.rewrite import SITES
from ..hooks import when_imported, wrap
from .stacks import Line, most_telling, parse_stack

# A script's `kernlint.apply` loads a second copy of the probe, with edits of its own.
_PACKAGES = ("kernlint.probe", "kernlint_probe")
_compiling: list[Any] = []  # what `compile_fx` was given


@functools.cache
def install() -> None:
    def watch(module: Any) -> None:
        wrap(module, "compile_fx", lambda *args: _compiling.append(args[:1]), lambda *_: _compiling.pop())

    when_imported("torch._inductor.compile_fx", watch)


def in_force() -> list[str]:
    """As `rewrite=` names them."""
    modules = filter(None, (sys.modules.get(f"{package}.changes.rewrite") for package in _PACKAGES))
    return sorted({edit.target for module in modules for edit in module.Rewrite.in_force()})


def sites(caller: Line | None) -> list[dict[str, Any]]:
    """`caller` stands for a site that is all in torch's own code."""
    metas = (getattr(given, "meta", {}) for arguments in _compiling for given in arguments)
    return [
        {
            **{name: site[name] for name in ("rewrite", "rewritten", "summary", "gain_us")},
            "line": most_telling(parse_stack(site["stack_trace"])) or caller,
        }
        for site in next((meta[SITES] for meta in metas if SITES in meta), ())
    ]
