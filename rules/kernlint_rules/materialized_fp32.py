"""A large fp32 temporary in a half-precision computation.

## What it does

It finds a float32 buffer that exists only to carry values from one place to another: stored in one loop
of a kernel and reloaded in the next, or passed between kernels, while the tensors around it are
bfloat16 or float16.

## Why it is bad

Inductor computes in fp32 and normally keeps those values in registers. It stores ("realizes") one that
has several users and takes more than `realize_reads_threshold` reads, however small those are. The
copy is twice the size of its neighbours, and is written and read again.

## Example

```python
loss = F.cross_entropy(head(x).float(), labels) * scale
```

`scale` is the fifth buffer behind the gradient of the logits, so that gradient is stored in fp32. With
200,003 classes on an H200, `realize_reads_threshold=6` took the peak from 7.37 to 4.70 GiB
at no loss of speed.

## Remedies

- Where the buffer holds a cheap pointwise value, raise `realize_reads_threshold`, and
  `realize_acc_reads_threshold` if it is exceeded too. kernlint counts the reads behind the value. A dump
  does not say why a value was stored, and a threshold that is raised too little can move the temporary or
  raise the peak, so `kernlint verify` also tries a higher one.
- Where a library call needs the buffer, no threshold applies. Pass it the half-precision tensor, or work in
  chunks.

## Not reported

Inputs, outputs, tensors saved for backward, small statistics, partial sums, buffers that gather atomic
updates or that a kernel reads at several offsets, and fp32 buffers with no half-precision tensor of their
size behind them or after them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernlint.analysis.patterns.flow import Value, Work
from kernlint.analysis.patterns.ops import RESHAPES
from kernlint.analysis.patterns.regions import drop_if_read_in_place
from kernlint.analysis.traffic import distinct_points, launch_values
from kernlint.inductor.settings import in_force
from kernlint.model.dtypes import HALF_PRECISION
from kernlint.model.finding import Occurrence, Offer, Refusal
from kernlint.model.graph import Graph, Tensor, total_bytes
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, Remedy, by_cause, finding, rule
from kernlint.text import first_few, format_bytes, format_shape, plural, short_name

_STENCIL = 3  # reads of each element; a rotary embedding has two
_MOST_READERS_NAMED = 3
_CAST = "cast the value to half precision before its uses, if that precision is enough, or work in chunks"
_CAST_INSIDE = "give the library call the half-precision tensor and cast inside it, or work in chunks"
_READS = "realize_reads_threshold"
_ACCUMULATED_READS = "realize_acc_reads_threshold"
_OPS = "realize_opcount_threshold"
# Above this many operations Inductor stores a value whatever the settings say.
_OPS_ALWAYS_STORED = 100


class Temporary(NamedTuple):
    """An elementwise value that one kernel stores, and that the graph only reads again."""

    value: Value
    writer: Work
    readers: list[Work]  # of the value, and of those that it becomes in place
    sources: list[Tensor]
    reads: int  # as Inductor counts them: a buffer once for each index, and the kernel's own reductions
    operations: int
    is_cast: bool  # of one loaded value, and nothing else

    def at(self) -> Occurrence:
        return self.value.at()

    @property
    def size(self) -> int:
        """Without padding."""
        buffer = self.value.buffer
        return Tensor(buffer.id, buffer.dtype, buffer.shape, buffer.strides).bytes or 0

    def bytes_saved(self, goes: bool) -> int:
        """If it goes, at the price of reading its sources again; or else if it is stored at half the size."""
        rereads = sum(reader is not self.writer for reader in self.readers)  # its own may hit the cache
        traffic = self.size * (1 + rereads)
        return max(traffic - total_bytes(self.sources) * rereads, 0) if goes else traffic // 2


@rule(
    "materialized-fp32",
    replaces="buffer",
    options={"min-mib": Option(32, "Leave out buffers smaller than this many MiB.")},
)
def check(analysis: GraphAnalysis, options: Options) -> Iterator[Finding]:
    for cause, found in by_cause(analysis.flow.find(_fp32_temporary, options["min-mib"]), _cause).items():
        first, buffer, offers = found[0], found[0].value.buffer, _threshold_offers(analysis.graph, found)
        raised = offers[0].options or {} if isinstance(offers[0], Remedy) else {}
        # A threshold removes the buffer, and so does dropping an upcast. Any other cast halves it.
        saved = sum(each.bytes_saved(bool(raised) or each.is_cast) for each in found)
        sizes = {v.id: 0 if raised or first.is_cast else t.size // 2 for t in found for v in t.value.chain}
        # Recomputing keeps the sources alive, which matters where they are as large as the value.
        drop = (
            analysis.peak_drop(sizes) if saved else drop_if_read_in_place([t.value.stores[0] for t in found])
        )
        for_library = any(reader.kernel is None for reader in first.readers)
        yield finding(
            "warning",
            "high" if first.is_cast or (raised and first.readers == [first.writer]) else "medium",
            f"an fp32 temporary of {format_shape(buffer.shape)} takes {format_bytes(first.size)} "
            "in a half-precision computation",
            cause=cause,
            at=(each.at() for each in found),
            cost=Cost(analysis.cost.pass_over(saved) if saved else 0, drop),
            details=_details(first, len(found)),
            offers=(*offers, Remedy("source", _CAST_INSIDE if for_library else _CAST)),
            data={
                "bytes": buffer.bytes,
                "shape": buffer.shape,
                "writer": first.writer.name,
                "readers": [reader.name for reader in first.readers],
                "reads": first.reads,
            },
        )


def _cause(found: Temporary) -> str:
    return f"{(found.value.buffer.shape or ())[-1:]} {' '.join(sorted(found.writer.source_ops))}"


def _details(first: Temporary, count: int) -> Iterator[str]:
    if kernel := first.writer.kernel:
        yield f"written by {short_name(kernel.name)} (line {kernel.location.line})"
    readers = ("a later loop of the same kernel" if w is first.writer else str(w) for w in first.readers)
    names = list(dict.fromkeys(readers))
    yield f"read by {first_few(names, _MOST_READERS_NAMED)}"
    repeats = f"; it is made {count} times a call" if count > 1 else ""
    yield f"its value takes {plural(first.reads, 'read')} to compute{repeats}"


def _threshold_offers(graph: Graph, found: Sequence[Temporary]) -> list[Offer]:
    """Settings under which these would be recomputed, the least first, or why there are none."""
    first, reads, operations = found[0], max(t.reads for t in found), max(t.operations for t in found)
    if any(reader.kernel is None for reader in first.readers):
        return [Refusal(f"{_READS}: a library call can only read a buffer that is stored")]
    if operations > _OPS_ALWAYS_STORED:
        return [Refusal(f"{_READS}: a value of over {_OPS_ALWAYS_STORED} operations is always stored")]
    if reads <= in_force(_READS, graph) and operations <= in_force(_OPS, graph):
        reason = "this value is within the thresholds, so something else made Inductor store it"
        return [Refusal(f"{_READS}: {reason}")]

    def raise_to(limit: int, effect: str) -> Offer:
        options = {name: limit for name in (_READS, _ACCUMULATED_READS) if limit > in_force(name, graph)}
        if operations > in_force(_OPS, graph):
            options[_OPS] = _OPS_ALWAYS_STORED
        settings = " and ".join(f"{name}={value}" for name, value in options.items())
        return knobs.offer(options, f"{settings}, {effect}", graph.release)

    # Once this value is inlined, its users read all that it does and more, and would be stored in its place.
    is_doubled = reads >= in_force(_ACCUMULATED_READS, graph)
    enough = 2 * reads if is_doubled else reads + 1
    offers = [raise_to(enough, "so that the value is recomputed instead of stored")]
    if enough > in_force(_READS, graph) and not is_doubled and first.readers != [first.writer]:
        offers.append(raise_to(2 * enough, "if a later value is then stored in its place"))
    return offers


def _fp32_temporary(value: Value) -> Temporary | None:
    """One with a half-precision tensor of about its size behind it or after it."""
    found = _temporary(value) if value.buffer.dtype == "float32" else None
    if found is None:
        return None
    around = (*found.sources, *(tensor for reader in found.readers for tensor in reader.writes))
    is_among_halves = any(t.dtype in HALF_PRECISION and (t.elements or 0) * 8 >= found.size for t in around)
    return found if is_among_halves else None


def _temporary(value: Value) -> Temporary | None:
    if not value.is_allocated or len(value.writers) != 1 or value.updated_from:
        return None
    chain = set(value.chain)
    readers = sorted({reader for link in chain for reader in link.readers}, key=lambda work: work.index)
    if not readers or not value.stores or any(link.is_output for link in chain):
        return None
    if any(s.access.kind == "atomic" for s in value.stores) or any(_adds_into(w, chain) for w in readers):
        return None
    if any(_reads_shifted(reader, value) for reader in readers):
        return None
    store, kernel = value.stores[0], value.stores[0].kernel
    ends = {load.op for load in kernel.loads if not load.indirect} | {r.op for r in kernel.reductions}
    behind = store.behind(lambda op: () if op.id in ends else op.inputs[: 1 if op.opcode == "load" else None])
    read, opcodes = behind.loads, [op.opcode for op in behind.ops if op.opcode not in ("arg", *RESHAPES)]
    reductions = sum(kernel.ops[reduction.op] in behind.ops for reduction in kernel.reductions)
    if not read or (reductions and not any(v.axis.startswith("r") for v in store.access.variables)):
        return None  # a constant, or the result of a reduction
    return Temporary(
        value,
        store.work,
        readers,
        list(filter(None, map(store.launch.tensors.get, {load.pointer or "" for load in read}))),
        reads=len({(load.pointer, load.index) for load in read}) + reductions,
        operations=len(opcodes),
        is_cast=len(read) == 1 and set(opcodes) <= {"load", "cast"},
    )


def _reads_shifted(work: Work, value: Value) -> bool:
    """Whether it reads each element several times, as a stencil does. Recomputing would multiply work."""
    if not (work.kernel and work.launch):
        return False
    names = {name for name, tensor in work.launch.tensors.items() if tensor.buffer == value.id}
    sizes = launch_values(work.kernel, work.launch)
    loads = {load.index: load for load in work.kernel.loads if load.pointer in names}
    points = sum(distinct_points(load.variables, sizes) or 0 for load in loads.values())
    return points >= _STENCIL * value.elements > 0


def _adds_into(work: Work, chain: set[Value]) -> bool:
    """Whether it changes only part of the buffer, as a scatter does. Then that is no mere copy."""
    changed = [store.value for store in work.stores if store.is_scatter] if work.stores else work.outputs
    return not chain.isdisjoint(changed)
