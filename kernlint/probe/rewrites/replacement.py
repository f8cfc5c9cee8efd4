"""What a matcher answers: a replacement, or why a near match is left alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch.fx import Node

Function = TypeVar("Function", bound=Callable[..., Any])
CACHEABLE: set[str] = set()  # AOTAutograd's cache refuses a graph that calls a function unknown to it


class LeftAlone(Exception):
    """A near match. The message tells the user why it is not rewritten."""


@dataclass(frozen=True)
class GraphCall:
    """A call of a `graph_function`. An argument is a node, a constant, a list of those, or another call.

    Equal calls among the arguments are made once for the whole graph.
    """

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Replacement:
    node: Node  # whose value the call gives, with the same shape and type
    call: GraphCall
    summary: str  # for the user, as in "a causal mask became is_causal"
    gain_us: float  # predicted for one step, after what the replacement adds
    absorbs: Sequence[Node] = ()  # the earlier nodes that the call makes needless
    # Further edits of the graph, given the new node. It may add to the graph's `meta[WRAPPERS]`.
    finish: Callable[[Node], None] | None = None
    handed_over: Sequence[Node] = ()  # readers of absorbed nodes that `finish` serves
    saves_bytes: int = 0  # where it is made for the memory, at a small price in time


Matcher = Callable[[Node], "Replacement | None"]
WRAPPERS = "kernlint_wrappers"  # functions from the compiled graph to what Dynamo is to call in its place


def without_autocast(function: Function) -> Function:
    """For a custom backward too, which AOTAutograd traces under the autocast of the forward pass."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with torch._C._DisableAutocast():
            return function(*args, **kwargs)

    return cast(Function, call)


def graph_function(function: Function) -> Function:
    """A function that a graph may call, and that AOTAutograd traces. It casts its own operands."""
    CACHEABLE.add(f"{function.__module__}.{function.__name__}")
    vars(function)["is_traced"] = True  # it has run on the fake tensors, so their versions show its writes
    return without_autocast(function)
