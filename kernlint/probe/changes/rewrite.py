"""`rewrite=`: replace a part of Dynamo's graph with a faster way to the same result."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

from .edit import Edit, FixError, Installer
from .internals import TorchMismatch, find, wrapping
from .scopes import ScopedEdit, split_scope

# Each is a module of `probe.rewrites`. They run in this order, the largest patterns first.
REWRITES = ("attention", "loss", "convolution", "scatter", "matmul", "precompute", "recompute")
SITES = "kernlint_sites"  # in a graph's `meta`, where a capture finds what was decided for each site


class Rewrite(ScopedEdit):
    keyword = "rewrite"
    has_good_record = False  # until no program of the fleet takes over a quarter longer to compile
    counts_on_a_cache_hit = True  # it runs before torch looks in its caches
    unmatched_advice = "`kernlint analyze` on a capture says why a site was left alone"

    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        edits = super().parse(given)
        for name, _ in (split_scope(edit.target) for edit in edits):
            if name not in REWRITES:
                raise FixError(f"there is no rewrite called {name}; the rewrites are {', '.join(REWRITES)}")
        return edits

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        """`pre_grad_custom_pass` would not do: the program may set it, and a cache hit may skip it."""
        find("torch._inductor.config:unsafe_marked_cacheable_functions")
        find(f"{_package()}.passes")
        for name, _ in (split_scope(edit.target) for edit in edits):
            find(f"{_package()}.{name}:MATCHERS")
        installers = [wrapping("torch._inductor.compile_fx:compile_fx", "model_ example_inputs_", _compile)]
        if any(split_scope(edit.target)[0] == "loss" for edit in edits):
            logger_call = "torch._dynamo.variables.misc:LoggingLoggerVariable.call_method"
            installers.append(wrapping(logger_call, "self tx name args kwargs", _call_logger))
        for name in ("identify_mutated_tensors", "identify_accessed_tensors"):
            with contextlib.suppress(TorchMismatch):  # a release has one of them, and this only saves time
                path = f"torch._higher_order_ops.triton_kernel_wrap:{name}"
                installers.append(
                    wrapping(path, "kernel kwargs", find(f"{_package()}.triton_ops:analyze_once"))
                )
        return installers


def _package() -> str:
    return f"{__name__.rsplit('.', 2)[0]}.rewrites"


def _call_logger(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A log message between an output layer and its loss would put them in different graphs."""
    if kwargs or not any(edit.subject == "loss" for edit in Rewrite.in_force()):
        return original(*args, **kwargs)
    return find(f"{_package()}.loss.messages:call_logger")(original, *args)


def _compile(original: Any, model_: Any, *args: Any, **kwargs: Any) -> Any:
    """torch computes its cache keys later, and so from the rewritten graph."""
    # Given options, it sets them and calls itself. The rewrites must see them.
    if not (edits := Rewrite.in_force()) or kwargs.get("config_patches"):
        return original(model_, *args, **kwargs)
    passes = importlib.import_module(f"{_package()}.passes")
    return passes.compile_rewritten(model_, edits, lambda: original(model_, *args, **kwargs))
