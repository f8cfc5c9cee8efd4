"""A log message between an output layer and its loss would break the graph there, and hide the pair."""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.source import AttrSource

from ...changes.internals import failsafe
from .. import nodes
from ..replacement import LeftAlone
from .layer import LogitsPath, output_layer

_LEVELS = ("debug", "info", "warning")  # and what libraries add, such as `warning_once`


def call_logger(original: Any, logger: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Dynamo's own code answers first, so the program's settings for logging hold."""
    try:
        return original(logger, tx, name, args, kwargs)
    except torch._dynamo.exc.Unsupported as refusal:
        if kwargs or not _log_after_the_graph(logger, tx, name, args):
            raise
        refusal.remove_from_stats()
        return variables.ConstantVariable.create(None)


@failsafe
def _log_after_the_graph(logger: Any, tx: Any, name: str, args: Any) -> bool:
    is_fixed_message = name.startswith(_LEVELS) and all(map(_is_literal, args))
    # Dynamo replays only the outermost frame's messages, and a nested break would drop them.
    is_replayed = tx.output.is_root_tracer() and not torch._dynamo.config.nested_graph_breaks
    if not (is_fixed_message and is_replayed and logger.source and _ends_with_logits(tx.output.graph)):
        return False
    method = variables.misc.DebuggingVariable(
        getattr(logger.value, name), source=AttrSource(logger.source, name)
    )
    tx.output.root_tx.debug_locals.append((method, list(args)))
    return True


def _is_literal(value: Any) -> bool:
    """Any other value would be guarded, and each new one would compile the graph again."""
    return issubclass(type(value), variables.ConstantVariable) and not value.source


def _ends_with_logits(graph: Any) -> bool:
    last = next((node for node in reversed(graph.nodes) if nodes.is_tensor(node)), None)
    try:
        return bool(last and nodes.example(last).ndim > 1 and output_layer(LogitsPath(last, -1)))
    except LeftAlone:
        return False
