"""A generated kernel: its signature, its metadata, and its body as a list of operations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernlint.model.device import Device
from kernlint.model.expr import Expr
from kernlint.model.source import Location

KernelKind = Literal[
    "pointwise",
    "reduction",
    "persistent_reduction",
    "mix_order",
    "split_scan",
    "foreach",
    "template",
    "user",
    "cpp",
    "unknown",
]
# The kernels that Inductor writes itself, one tile a block.
PLAIN_KINDS = ("pointwise", "reduction", "persistent_reduction", "mix_order")  # their axes give their grid
TILED_KINDS = (*PLAIN_KINDS, "split_scan")
GENERATED_KINDS = (*TILED_KINDS, "foreach")
# The shape of a Triton block, such as ("XBLOCK", "R0_BLOCK") or (1, "R0_BLOCK"). A scalar's is ().
BlockShape = tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    kind: Literal["pointer", "scalar", "constexpr"]
    dtype: str | None  # of the elements, for a pointer
    divisible_by_16: bool = False


class Op(NamedTuple):
    """One value of a kernel's body, in static single assignment form.

    `opcode` is one of:
    - `arg` (a parameter) and `const` (a number, `tl.full` or `tl.zeros`), with `value` set;
    - `phi`: a value that a loop carries, or that two branches merge; inputs are (before, after);
    - `add sub mul div floordiv mod pow and or xor shl shr neg not lt le gt ge eq ne`;
    - `cast`, `bitcast`, `expand` (`x[:, None]`), and `result` (item `value` of a call's tuple);
    - a function's last name: `load`, `store`, `where`, `sum`, `rsqrt`, `online_softmax_combine`;
    - `unknown`.

    A load's inputs are (address, mask, other); a store's or an atomic's (address, value, mask).
    Inputs that the call leaves out are absent. Renaming a value makes no operation.
    """

    id: int  # its index in `Kernel.ops`
    opcode: str
    inputs: tuple[int, ...]
    dtype: str | None  # "pointer" for an address
    shape: BlockShape | None
    variables: frozenset[str]  # the index variables (x0, r0_1) that it varies with
    loop: int | None  # the innermost loop around it
    branch: int | None  # the outermost `if` arm around it: one sub-kernel of a foreach or combo kernel
    line: int  # an index into the lines of `Kernel.source`
    value: Any = None


@dataclass(frozen=True, slots=True)
class IndexVariable:
    """A variable such as `x1 = xindex // 64 % 8`: it takes `extent` values, each for `divisor` steps."""

    name: str
    axis: str  # "x", "y", "z", "r0_", "r1_"; "r" up to torch 2.6
    divisor: Expr
    extent: Expr


@dataclass(frozen=True, slots=True)
class Access:
    kind: Literal["load", "store", "atomic"]
    op: int
    pointer: str | None  # the parameter; None if the address does not come from exactly one
    index: Expr  # in elements, over index variables, scalar parameters and computed values (tmp5)
    variables: tuple[IndexVariable, ...]  # all that the index varies with, through computed values too
    indirect: bool  # the index depends on loaded data
    guarded: bool  # masked by more than the block's bounds, as one arm of a cat or a pad is
    dtype: str | None  # in memory
    shape: BlockShape | None
    loop: int | None
    line: int


@dataclass(frozen=True, slots=True)
class Loop:
    id: int
    kind: Literal["reduction", "rsplit", "other"]
    parent: int | None
    start: Expr
    stop: Expr
    step: Expr
    ops: range  # its phis first, then its body
    line: int
    last_line: int


@dataclass(frozen=True, slots=True)
class Reduction:
    op: int
    function: str  # sum, max2, welford, online_softmax_reduce, associative_scan
    axis: int | None


@dataclass(frozen=True, slots=True)
class Accumulator:
    """A block of data that a loop carries from one pass to the next."""

    name: str
    op: int  # its phi
    loop: int


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str  # as the wrapper launches it; unique within one graph only
    kind: KernelKind
    location: Location
    digest: str  # of what it computes: the same under another name, path or line
    source: str = field(repr=False)  # the decorated function, after any helpers of its own
    lines: Sequence[int] = field(repr=False)  # the user's line for each line of `source`
    function: str = ""  # the name after `def`
    heuristic: str | None = None  # the decorator: pointwise, reduction, user_autotune, fixed_config
    # The decorator's keyword arguments as plain data. An enum member is its name ("INNER"), a Triton type
    # "tl.float32", a set a tuple, a constructor call a dict of its keywords, and anything computed is None.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    size_hints: Mapping[str, int] = field(default_factory=dict)  # by axis; rounded up by Inductor
    device: Device | None = None
    parameters: tuple[Parameter, ...] = field(default=(), repr=False)
    constants: Mapping[str, int] = field(default_factory=dict)  # fixed in the body: xnumel, R0_BLOCK
    ops: tuple[Op, ...] = field(default=(), repr=False)
    loops: tuple[Loop, ...] = field(default=(), repr=False)
    accesses: tuple[Access, ...] = field(default=(), repr=False)
    variables: Mapping[str, IndexVariable] = field(default_factory=dict, repr=False)
    reductions: tuple[Reduction, ...] = field(default=(), repr=False)
    accumulators: tuple[Accumulator, ...] = field(default=(), repr=False)
    load_count: int | None = None  # the loads in the source, helpers included; None for C++
    # Why `ops` and `accesses` are not the whole of what runs, such as a call to an unknown helper.
    opaque: str | None = None
    source_ops: tuple[str, ...] = ()  # ATen ops: "aten.mul"
    source_nodes: tuple[str, ...] = field(default=(), repr=False)  # the user's names for them: "rms_norm"
    has_int32_nodes: bool = False  # among the graph nodes that it was made from

    @property
    def loads(self) -> tuple[Access, ...]:
        return tuple(access for access in self.accesses if access.kind == "load")

    @property
    def stores(self) -> tuple[Access, ...]:
        """Plain stores and atomics."""
        return tuple(access for access in self.accesses if access.kind != "load")

    @property
    def rsplit_loop(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.kind == "rsplit"), None)

    @property
    def rsplit_loop_loads(self) -> int | None:
        loop = self.rsplit_loop
        return None if loop is None else sum(load.op in loop.ops for load in self.loads)

    def location_of(self, line: int) -> Location:
        """Where line `line` of `source` stands in the user's file."""
        return Location(self.location.path, self.lines[line])
