"""What a capture knows about a graph and a dump does not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernlint.model.config import LaunchConfig, Resources


@dataclass(frozen=True, slots=True)
class UserLine:
    """A line of the user's own program."""

    path: str
    line: int
    code: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def brief(self) -> str:
        """For a label: without the file's folders."""
        return str(self).rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class Origin:
    """An operation that torch traced, at one line of its stack."""

    line: UserLine
    ops: tuple[str, ...] = ()  # its ATen name, then that of the operator that it is a part of
    in_library: bool = False
    module: str | None = None  # "GPT.blocks.0.mlp"


@dataclass(frozen=True, slots=True)
class BufferName:
    """What a buffer is to the user: a weight, a variable, or the result of an operator."""

    label: str  # "GPT.head.weight", "caches[0]", "gelu"
    parameter: str | None = None
    module: str | None = None
    line: UserLine | None = None

    def __str__(self) -> str:
        inside = f" in {self.module}" if self.module and not self.parameter else ""
        return self.label + inside + (f" ({self.line.brief})" if self.line else "")


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class RewriteSite(NamedTuple):
    """A place that a rewrite matched, or nearly did."""

    rewrite: str
    rewritten: bool
    summary: str  # what was done, or why not
    gain_us: float | None  # in one call, as the rewrite estimated it
    line: UserLine | None


@dataclass(frozen=True, slots=True)
class ChosenConfig:
    """The config that a kernel really ran with."""

    config: LaunchConfig
    resources: Resources


@dataclass(frozen=True, slots=True)
class RunFacts:
    torch_version: str | None = None
    triton_version: str | None = None
    gpu_name: str | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # Inductor's config, by dotted name
    matmul_precision: str | None = None  # torch.get_float32_matmul_precision()
    group_sizes: Mapping[str, int] = field(default_factory=dict)  # by process group's name; "0" is the world
    calls_per_step: float | None = None  # 0 for a graph that ran only before or after the steady steps
    compile_site: UserLine | None = None
    chosen: Mapping[str, ChosenConfig] = field(default_factory=dict)  # by kernel name
    user_lines: Mapping[str, tuple[UserLine, ...]] = field(default_factory=dict)  # by kernel, best first
    assumptions: tuple[str, ...] = ()  # defaults taken where Inductor would have benchmarked
    # For the wrapper's launches and library calls, by the line of their `location`. Best first.
    statement_lines: Mapping[int, tuple[UserLine, ...]] = field(default_factory=dict)
    step: str | None = None  # what was taken for a step: "one optimizer step"
    without_gpu: bool = False  # generated for a card that was not there, so nothing ran
    # What the lines above are made from: by subgraph and by the node's name in Inductor's comments,
    nodes: Mapping[str, Mapping[str, tuple[Origin, ...]]] = field(default_factory=dict, repr=False)
    # and by the line of the wrapper at which Inductor noted a stack, which is at or before its action.
    noted: Mapping[int, tuple[Origin, ...]] = field(default_factory=dict, repr=False)
    origins: Mapping[int, tuple[Origin, ...]] = field(default_factory=dict, repr=False)  # joined, by line
    buffer_origins: Mapping[str, Origin] = field(default_factory=dict, repr=False)
    input_names: tuple[BufferName | None, ...] = field(default=(), repr=False)  # at its first call
    # Of a graph with symbolic sizes: the inputs that steps did most of their work on, and of how many kinds.
    inputs: tuple[int | Layout | None, ...] = field(default=(), repr=False)
    distinct_sizes: int | None = None
    size: int | None = None  # of `inputs`, as `Called.size` measures it
    other_inputs: Mapping[int, tuple[int | Layout | None, ...]] = field(
        default_factory=dict, repr=False
    )  # by size
    module: str | None = None  # that was being called when it was compiled
    static_shapes: bool = False  # the program asked for them, as with `dynamic=False`
    weights_change: bool = False  # the program wrote to its weights between calls
    outputs_kept: UserLine | None = None  # a call whose result was still needed after a later call
    compile_seconds: float | None = None  # measured; with no GPU it lacks Triton's share
    rewrites: tuple[str, ...] = ()  # those in force, with their scopes
    rewrite_sites: tuple[RewriteSite, ...] = field(default=(), repr=False)  # none in a backward graph
