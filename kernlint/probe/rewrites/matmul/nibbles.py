"""Finds codes of four bits that are unpacked from bytes."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.fx import Node

from .. import nodes
from ..nodes import arguments, example, hint, op

JOINS = "cat", "stack"


@dataclass(frozen=True)
class Nibbles:
    """Runs of one half of the bytes alternate with runs of the other half."""

    packed: Node
    shifts: list[int]
    run: int
    steps: list[Node]


def read(join: Node) -> Nibbles | None:
    given = arguments(join, "tensors dim", dim=0)
    if given.dim not in (-1, example(join).ndim - 1) or not isinstance(given.tensors, (list, tuple)):
        return None
    halves = [half for each in given.tensors if (half := _half(each))]
    if not len(halves) == len(given.tensors) == 2 or halves[0][0] is not halves[1][0]:
        return None
    (packed, first, first_steps), (_, second, second_steps) = halves
    run = 1 if op(join) == "stack" else hint(example(packed).shape[-1])
    return Nibbles(packed, [first, second], run, [join, *first_steps, *second_steps])


def _half(node: Node) -> tuple[Node, int, list[Node]] | None:
    """The bytes, the shift and the ops of `a & 15`, `a >> 4 & 15`, or `a >> 4` where that needs no mask."""
    steps = []
    if is_masked := op(node) in ("and", "bitwise_and") and node.args[1:] == (15,):
        steps, node = [node], nodes.source(node)
    if is_shifted := op(node) in ("rshift", "bitwise_right_shift") and node.args[1:] == (4,):
        steps, node = [*steps, node], nodes.source(node)
    dtype = example(node).dtype
    is_nibble = is_masked and dtype in (torch.int8, torch.uint8) or is_shifted and dtype == torch.uint8
    return (node, 4 * is_shifted, steps) if is_nibble else None
