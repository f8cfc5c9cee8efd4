"""The records of a capture's journal, as `probe.capture.recorder` writes them: a JSON object a line."""

from __future__ import annotations

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from kernlint.model import observed
from kernlint.model.process import CompilerEventKind

Positive = Annotated[int, Meta(gt=0)]
Key = Annotated[str, Meta(pattern=r"^\w{1,200}\Z")]  # it names a file
Line = tuple[str, int, str]  # path, number, code
Node = tuple[str, str, tuple[str, ...], tuple[int, ...], str | None]  # subgraph, name, ops, lines, module
Inputs = tuple[int | tuple[tuple[observed.Count, ...], tuple[int, ...]] | None, ...]


class _Record(Struct, tag_field="record", tag=lambda name: name.removesuffix("Record").lower(), kw_only=True):
    pass


class SettingsRecord(_Record):
    """Inductor's config and the memory budget, for the graphs that follow."""

    settings: dict[str, object]


class RewriteSiteRecord(Struct):
    rewrite: str
    rewritten: bool
    summary: str
    gain_us: Annotated[float, Meta(gt=-1e15, lt=1e15)] | None = None  # saving memory may cost time
    line: Line | None = None


class GraphRecord(_Record):
    graph: Key
    rank: int | None = None
    compile_id: str | None = None
    torch: str | None = None
    triton: str | None = None
    gpu: str | None = None
    site: Line | None = None
    matmul_precision: str | None = None
    group_sizes: dict[str, Positive] = {}
    module: str | None = None
    static_shapes: bool = False
    has_settings: bool = False
    without_gpu: bool = False
    assumptions: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    rewrite_sites: tuple[RewriteSiteRecord, ...] = ()
    lines: tuple[tuple[str, int, str, bool], ...] = ()  # with whether each is the user's own
    nodes: tuple[Node, ...] = ()
    buffers: tuple[Node, ...] = ()
    noted: tuple[tuple[int, tuple[int, ...]], ...] = ()  # a line of the wrapper, lines
    # In place of those four, version 1 has the lines of each kernel and of each line of the wrapper.
    kernel_lines: dict[str, tuple[Line, ...]] = {}
    statement_lines: dict[int, tuple[Line, ...]] = {}


class LauncherRecord(Struct):
    blocks: dict[str, int | bool]
    num_warps: Positive
    num_stages: int | None = None
    registers: int | None = None
    spill_words: int | None = None
    shared_bytes: int | None = None


class ChosenRecord(_Record):
    graph: Key
    chosen: dict[str, LauncherRecord]


class StepsRecord(_Record):
    count: int | None = None
    description: str | None = None
    calls: dict[str, Annotated[float, Meta(ge=0, lt=1e12)]] | None = None  # a step, by graph


class TimingRecord(_Record):
    graph: Key
    seconds: Annotated[float, Meta(ge=0, lt=1e9)]


class InputsRecord(_Record):
    graph: Key
    names: tuple[tuple[str, str | None, bool] | None, ...]  # the name, its module, whether it is a weight


class SizesRecord(_Record):
    graph: Key
    inputs: Inputs
    distinct: Positive
    size: observed.Count | None = None
    others: Annotated[
        tuple[tuple[observed.Count, Inputs], ...], Meta(max_length=8)
    ] = ()  # each with its size


class UsageRecord(_Record):
    graph: Key
    weights_change: bool = False
    outputs_kept: Line | None = None


class CompilerEventRecord(_Record, tag="incident"):
    """A later one of the same kind, compile and line replaces it."""

    kind: CompilerEventKind
    reason: str
    line: Line | None = None
    function: str | None = None
    compile_id: str | None = None
    count: int | None = None
    resumed: tuple[str, ...] = ()
    eager_function: str | None = None


class CallSiteRecord(NamedTuple):
    line: Line | None
    module: str | None
    eager_function: str | None
    in_optimizer: bool = False
    callers: int = 0  # in `stacks`
    no_grad: bool = False


class StepRecord(_Record):
    """`model.observed.ObservedStep` says what the fields mean."""

    device: str
    gpu: str | None
    ended: bool
    whole: bool
    steady: bool
    sees_ops: bool
    places: tuple[CallSiteRecord, ...]
    ops: tuple[observed.Operator, ...]
    blocks: tuple[observed.MemoryBlock, ...]
    events: tuple[observed.Event, ...]
    allocated: int | None = None
    allocator_peak: int | None = None
    number: observed.Count | None = None
    matmul_precision: str | None = None
    expandable_segments: bool = False
    stacks: dict[int, tuple[tuple[str, int], ...]] = {}

    def __post_init__(self) -> None:
        placed = (event for event in self.events if isinstance(event, (observed.Ran, observed.Called)))
        ids = {block.id for block in self.blocks}
        if (
            any(item.place >= len(self.places) for item in (*self.blocks, *placed))
            or any(isinstance(event, observed.Ran) and event.op >= len(self.ops) for event in self.events)
            or any(isinstance(event, observed.Resized) and event.block not in ids for event in self.events)
        ):
            raise ValueError("it refers to something that it does not hold")


class WatchedRecord(_Record):
    """The steps since the last such record."""

    first: observed.Count
    steps: tuple[observed.WatchedStep, ...]


class GrowingLineRecord(Struct):
    line: Line | None
    kept_at: Line | None
    is_kept: bool
    bytes_per_step: Annotated[int, Meta(gt=0, lt=1 << 62)]
    bytes: observed.Count


class GrowthRecord(_Record):
    lines: tuple[GrowingLineRecord, ...] = ()
    goes_on: bool = True


class FaultsRecord(_Record):
    faults: tuple[str, ...]


class Assumptions(_Record):
    """Those that hold for all the graphs of the process."""

    assumptions: tuple[str, ...]


Record = (
    SettingsRecord
    | GraphRecord
    | ChosenRecord
    | StepsRecord
    | TimingRecord
    | InputsRecord
    | SizesRecord
    | UsageRecord
    | CompilerEventRecord
    | StepRecord
    | WatchedRecord
    | GrowthRecord
    | FaultsRecord
    | Assumptions
)
