"""Kernels from the fixtures, parsed with no analysis."""

import functools

from kernlint.inputs.read import read_inputs
from kernlint.parse.module import parse_module
from tests.support import dump


@functools.cache
def graphs(name):
    return [parse_module(module) for module in read_inputs([str(dump(name))]).modules]


def first_kernel(name, kind):
    """The first kernel of this kind in a dump, and the dump's release."""
    return next((k, graph.release) for graph in graphs(name) for k in graph.kernels if k.kind == kind)
