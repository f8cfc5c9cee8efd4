"""What a report says. document.py builds these records, and every format is rendered from them.

A field with a description is in the JSON and in docs/json.md, where a docstring's first line is a heading.
Such fields may be added, and never change or go. One without serves only the formats that people read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from kernlint.analysis.cost.prediction import Limit, Prediction
from kernlint.analysis.step.tree import TreeItem
from kernlint.model.config import Evidence, LaunchConfig
from kernlint.model.finding import Confidence, Finding, Severity
from kernlint.model.graph import Phase
from kernlint.model.kernel import Kernel, KernelKind
from kernlint.model.run import UserLine
from kernlint.model.source import GapKind, Location

SCHEMA_VERSION = 1


class Digits(NamedTuple):
    """Only the JSON is rounded to these, so that no other format rounds twice."""

    decimals: int


class Record(msgspec.Struct):
    pass


R = TypeVar("R", bound=Record)


def copied(record: type[R], source: object, /, **given: Any) -> R:
    """A field that is not given is the attribute of `source` with its name."""
    taken = {name: getattr(source, name) for name in record.__struct_fields__ if name not in given}
    return record(**taken, **given)


class Document(Record):
    """Top level."""

    schema_version: Annotated[int, "The version of this format"]
    kernlint_version: Annotated[str, "The release that wrote it"]
    complete: Annotated[bool, "False where code was lost, a rule crashed or a capture broke off"]
    step_time: Annotated[ReportedStepTime | None, "`null` with no known card and no trace"]
    most_to_gain: Annotated[Sequence[ReportedGain], "Up to ten generated kernels, the largest gain first"]
    whole_step: Annotated[ReportedStep | None, "`null` for a dump"]
    programs: Annotated[Sequence[ReportedProgram], "From `check` with several programs"]
    graphs: Annotated[Sequence[ReportedGraph], "Of all programs"]
    steps: Annotated[Sequence[ReportedTrainingStep], "The memory of forward and backward graphs together"]
    profile: Annotated[ReportedProfile | None, "`null` without `--profile`"]
    findings: Annotated[Sequence[ReportedFinding], "The costliest first"]
    rewrites: Annotated[Sequence[ReportedRewrite], "From a capture under `rewrite=`, the largest gain first"]
    rewrites_in_force: Annotated[Sequence[str], "In that capture, as `rewrite=` names them"]
    skipped: Annotated[Sequence[ReportedSkip], "What was not analysed, and why a run is not `complete`"]
    assumptions: Annotated[Sequence[str], "What the figures rest on that the input does not state"]
    baseline: Annotated[ReportedBaseline | None, "`null` without `--baseline`"]
    ignored_findings: Annotated[int, "How many the configuration or a comment left out"]
    timed_programs: Sequence[ReportedProgram]  # `programs`, or else the only one, if it runs anything
    rules: Sequence[str]  # those that ran
    left_out: Sequence[str]  # a sentence for each kind of finding that a baseline or an ignore took out


class ReportedProgram(Record):
    """A program.

    Where there are several, each has its own step, and that of the top level is `null` or empty.
    """

    name: Annotated[str | None, "The target or dump"]
    graphs: Annotated[Sequence[str], "Their ids"]
    step_time: Annotated[ReportedStepTime | None, "As at the top level"]
    most_to_gain: Annotated[Sequence[ReportedGain], "As at the top level"]
    whole_step: Annotated[ReportedStep | None, "As at the top level"]
    basis: str  # of its time, or why it has none


class ReportedStepTime(Record):
    """A step's time.

    A step calls each graph once, unless a capture or a trace counted the calls. The kinds of work are
    `matmul`, `attention`, `convolution`, `generated`, `communication`, `other`, and `waiting` for the host.
    """

    total_us: Annotated[float, "With the wait for the host", Digits(2)]
    gpu_us: Annotated[float, "Without it", Digits(2)]
    split_us: Annotated[Mapping[str, float], "By kind of work. They add up to `total_us`", Digits(2)]
    evidence: Annotated[Evidence, "Measured with a trace, else estimated"]
    untimed: Annotated[int, "Launches and calls of unknown time. With any, the times are lower bounds"]
    is_lower_bound: bool  # for that reason, or because code was lost


class ReportedGain(Record):
    """A kernel with time to gain."""

    graph: Annotated[str, "The id of its graph"]
    kernel: Annotated[str, "Its name"]
    location: Annotated[Location, "Its definition"]
    user_line: Annotated[UserLine | None, "From a capture"]
    launches: Annotated[float, "In a step"]
    time_us: Annotated[float, "Of one launch: measured where a trace shows it, else predicted", Digits(2)]
    floor_us: Annotated[float, "The least that the bytes of one launch take", Digits(2)]
    gain_us: Annotated[float, "Its time above that in a step", Digits(2)]
    share: Annotated[float, "The gain as a share of the GPU's time", Digits(4)]
    limited_by: Annotated[Limit, "What sets its time"]
    reason: Annotated[str, "A sentence that says why"]
    evidence: Annotated[Evidence, "Of `time_us`"]


class ReportedStep(Record):
    """A captured step.

    Its GPU time is spent in `compiled` graphs, in the `optimizer`, or in other `eager` ops.
    """

    time_us: Annotated[Mapping[str, float | None], "Estimated, for each of the three", Digits(2)]
    flops: Annotated[int | None, "Of its matmuls, attention and convolutions, recomputed ones included"]
    mfu: Annotated[float | None, "Their share of the card's dense peak for their types, 0 to 1", Digits(4)]
    phases: Annotated[Sequence[ReportedPhase], "`time_us` times `per_step` adds up to a step's GPU time"]
    steps_watched: Annotated[int, "The peak is the highest of these"]
    steps_counted: Annotated[int, "Times are the average of these: not the first, nor a part of a period"]
    memory: Annotated[ReportedMemory, "Of the whole process"]
    by_module: Annotated[ReportedPart, "Modules, and in them lines"]
    by_line: Annotated[ReportedPart, "Files, and in them lines"]
    eager_ops: Annotated[Sequence[ReportedEagerOp], "Outside the graphs, the costliest first"]
    collectives: Annotated[Sequence[ReportedCollective], "The most bytes first"]
    may_meet_larger_sizes: Annotated[bool, "Its sizes varied, so a later step may need more than any watched"]


class ReportedPhase(Record):
    """A phase of the run."""

    name: Annotated[str, "Such as `forward`, `backward`, `optimizer` or `evaluation`"]
    time_us: Annotated[float | None, "On the GPU each time that it runs, estimated", Digits(2)]
    peak_bytes: Annotated[int | None, "Of the process while it runs"]
    per_step: Annotated[float, "0.125 for every eighth step, and 0 if only before or after the steady ones"]


class ReportedMemory(Record):
    """The memory of a process.

    The categories are `weights`, `gradients`, `optimizer state`, `saved activations`, `temporaries`,
    `other tensors` and `workspaces`.
    """

    peak_bytes: Annotated[int, "The most that torch's allocator hands out in any phase of a watched step"]
    complete: Annotated[bool, "If not, the peak is a lower bound"]
    why_lower_bound: Annotated[str | None, "A sentence, if it is not complete"]
    evidence: Annotated[Evidence, "Of the peak"]
    at_peak: Annotated[Mapping[str, int], "Bytes by category"]
    peak_in: Annotated[str, "Where in the step the peak falls"]
    peak_phase: Annotated[str, "The name of the phase that it falls in"]
    holders: Annotated[Sequence[ReportedHolder], "What is alive then, the largest first"]
    series: Annotated[Sequence[ReportedMoment], "Through the step that has the peak"]
    card_bytes: Annotated[int | None, "The card's size"]
    allocator_peak_bytes: Annotated[int | None, "What torch measured on a GPU"]


class ReportedHolder(Record):
    """A tensor at the peak."""

    name: Annotated[str, "What the program calls it, or the op that made it"]
    category: Annotated[str, "Of memory"]
    bytes: Annotated[int, "Of all `count` together"]
    count: Annotated[int, "Tensors that differ only in their layer"]
    module: Annotated[str | None, "That it belongs to"]
    line: Annotated[UserLine | None, "That made it"]


class ReportedMoment(Record):
    """A moment of a step."""

    label: Annotated[str, "What runs"]
    phase: Annotated[str, "Its name in `phases`"]
    bytes: Annotated[Mapping[str, int], "By category"]


class ReportedPart(Record):
    """A module, file or line."""

    name: Annotated[str, "Within its parent. What has no line is listed by its kind, as `(weights)`"]
    time_us: Annotated[float | None, "On the GPU in a step, with its children"]
    memory_bytes: Annotated[int, "Held at the peak, with its children"]
    line: Annotated[UserLine | None, "If it is a line"]
    children: Annotated[Sequence[ReportedPart], "They add up to it. The costliest first"]
    items: Sequence[tuple[TreeItem, float | None, int]] = ()  # of a leaf, each with its time and its bytes


class ReportedEagerOp(Record):
    """An eager op."""

    op: Annotated[str, "Its name"]
    phase: Annotated[str, "Its name in `phases`"]
    calls: Annotated[float, "From this line in a step"]
    time_us: Annotated[float | None, "Of those calls, estimated"]
    line: Annotated[UserLine | None, "That calls it"]


class ReportedCollective(Record):
    """A collective."""

    op: Annotated[str, "Its name"]
    bytes: Annotated[int | None, "Of one call"]
    calls: Annotated[float, "In a step"]
    overlaps: Annotated[bool | None, "Whether compute can run meanwhile"]
    overlap_us: Annotated[float | None, "For how long"]
    time_us: Annotated[float | None, "Of those calls on the wire, with no measurement behind it", Digits(2)]
    exposed_us: Annotated[float | None, "The part of that which nothing hides. The step counts it", Digits(2)]
    line: Annotated[UserLine | None, "That calls it"]
    graph: Annotated[str | None, "`null` if it is called eagerly"]


class ReportedGraph(Record):
    """A graph."""

    id: Annotated[str, "Unique in this report: `g1`, `g2`"]
    compile_id: Annotated[str | None, "Dynamo's id"]
    phase: Annotated[Phase | None, "The pass that it runs in"]
    ranks: Annotated[Sequence[int], "Those that compiled it"]
    location: Annotated[Location, "Its first line"]
    compile_site: Annotated[UserLine | None, "From a capture: where the program compiled it"]
    torch: Annotated[str, "The release, or span of releases"]
    device: Annotated[str | None, "`cuda`, `hip`, `xpu` or `cpu`"]
    gpu: Annotated[str | None, "The card"]
    example_sizes: Annotated[Mapping[str, int], "The values used for symbolic sizes"]
    calls_per_step: Annotated[float | None, "From a capture"]
    calls_in_trace: Annotated[int | None, "From a trace"]
    time_us: Annotated[float | None, "Of one call: measured where a trace shows, else predicted", Digits(2)]
    predicted_us: Annotated[float | None, "The same, but never taken from a trace", Digits(2)]
    untimed: Annotated[int, "Launches and calls of unknown time. With any, both times are lower bounds"]
    compile_seconds: Annotated[float | None, "From a capture. With `--gpu`, without Triton's part", Digits(2)]
    peak_bytes: Annotated[int | None, "Estimated live bytes at the worst moment, with the caller's inputs"]
    peak_is_lower_bound: Annotated[bool | None, "A buffer's size is unknown, or part of the wrapper unread"]
    alive_at_peak: Annotated[Sequence[ReportedLiveBuffer] | None, "The largest first"]
    kernels: Annotated[Sequence[ReportedKernel], "One for each definition"]
    buffers: Annotated[Sequence[ReportedBuffer], "The wrapper's named tensors"]
    weight: float  # how often a step is taken to call it, where a call at half its usual size counts half
    call_count: float
    read_us: float | None  # `time_us` of as much of the wrapper as could be read
    measured_us: float  # the part of that which a trace shows
    is_captured: bool
    without_gpu: bool


class ReportedLiveBuffer(Record):
    """A buffer at the peak."""

    buffer: Annotated[str, "Its name"]
    bytes: Annotated[int, "What it holds"]
    label: str  # with the user's name for it


class ReportedBuffer(Record):
    """A buffer."""

    name: Annotated[str, "In the wrapper"]
    dtype: Annotated[str | None, "Of its elements"]
    shape: Annotated[Sequence[int | None] | None, "At the example sizes"]
    bytes: Annotated[int | None, "Spanned in memory, padding included"]
    origin: Annotated[str, "`input`, `constant`, `allocation`, `workspace`, `result` or `reuse`"]
    known_as: Annotated[ReportedBufferName | None, "From a capture"]


class ReportedBufferName(Record):
    """Your name for a buffer."""

    label: Annotated[str, "A weight, a variable, or the op that made it"]
    parameter: Annotated[str | None, "Its full name, if it is a weight"]
    module: Annotated[str | None, "That it belongs to"]
    line: Annotated[UserLine | None, "That made it"]


class ReportedKernel(Record):
    """A kernel.

    Bytes and times are means over its launches.
    """

    name: Annotated[str, "Unique within a graph only"]
    kind: Annotated[KernelKind, "How Inductor generated it"]
    location: Annotated[Location, "Its definition"]
    user_line: Annotated[UserLine | None, "From a capture"]
    source_ops: Annotated[Sequence[str], "The ATen ops that it was made from"]
    launches: Annotated[int | None, "In one call of the graph"]
    loads: Annotated[int | None, "`tl.load` calls"]
    rsplit_loop_loads: Annotated[int | None, "Those in the RSPLIT loop"]
    accumulators: Annotated[int | None, "Blocks that its loops carry"]
    bytes_moved: Annotated[int | None, "By one launch, estimated"]
    floor_us: Annotated[float | None, "The least that those bytes take", Digits(2)]
    predicted_us: Annotated[float | None, "Of one launch, and never taken from a trace", Digits(2)]
    limited_by: Annotated[Limit | None, "What sets the time of its longest launch"]
    measured_us: Annotated[float | None, "Of one launch, from a trace", Digits(2)]
    bandwidth_share: Annotated[float | None, "Of the card's peak, by the measured time", Digits(3)]
    not_estimated: Annotated[str | None, "Why its registers have no estimate"]
    configs: Annotated[Sequence[ReportedConfig], "What Inductor will choose among"]
    likely: ReportedConfig | None  # the config that runs, or the first of those that may
    prediction: Prediction | None  # of its longest launch
    original: Kernel  # for its source


class ReportedLaunchConfig(Record):
    """A launch config."""

    blocks: Annotated[Mapping[str, int], "The block sizes, such as `XBLOCK`"]
    num_warps: Annotated[int, "In a block"]
    num_stages: Annotated[int, "Of the pipeline"]
    options: Annotated[Mapping[str, Any], "What else it gives the compiler"]


class Fit(NamedTuple):
    """Whether a config's values fit in its registers."""

    rank: int  # the worst is highest
    tone: str
    text: str
    evidence: Evidence | None


class ReportedConfig(ReportedLaunchConfig):
    """A config.

    A launch config of a kernel, and what it asks of the card.
    """

    threads: Annotated[int, "In a block"]
    register_budget: Annotated[int | None, "The most that a thread can have"]
    register_demand: Annotated[ReportedEstimate | None, "What a thread needs to run with no spill"]
    registers: Annotated[int | None, "What the compiler assigns to a thread"]
    spill_words: Annotated[int | None, "A thread's local memory, in words of 4 bytes"]
    spills: Annotated[bool | None, "More than 16 words"]
    shared_bytes: Annotated[int | None, "A block's shared memory"]
    occupancy: Annotated[float | None, "Theoretical, from 0 to 1", Digits(4)]
    evidence: Annotated[Evidence, "Of the five fields above"]
    conditional: Annotated[bool, "Inductor adds it only if another candidate's registers run high"]
    chosen: Annotated[bool | None, "Known from a capture or a trace"]
    config: LaunchConfig
    fit: Fit
    why_few_registers: str | None


class ReportedEstimate(Record):
    """An estimate."""

    low: Annotated[int, "The low end of its range"]
    value: Annotated[int, "The likeliest"]
    high: Annotated[int, "The high end"]

    def __str__(self) -> str:
        return f"{self.value} ({self.low} to {self.high})"


class ReportedTrainingStep(Record):
    """A training step."""

    graphs: Annotated[Sequence[str], "Their ids, in order"]
    peak_bytes: Annotated[Mapping[str, int], "The `low` and `high` end of its range"]
    evidence: Annotated[Evidence, "Of the peak"]


class ReportedProfile(Record):
    """The profile.

    Its times are over the whole trace.
    """

    path: Annotated[str, "The trace"]
    steps: Annotated[int | None, "If the program called `profiler.step()`"]
    gpu_time_us: Annotated[float, "All work", Digits(2)]
    generated_us: Annotated[float, "Generated kernels", Digits(2)]
    outside_generated_us: Annotated[float, "The rest", Digits(2)]
    unattributed_us: Annotated[float, "Generated kernels that could not be tied to one graph", Digits(2)]
    other: Annotated[Sequence[ReportedOtherWork], "The work outside generated kernels, the costliest first"]


class ReportedOtherWork(Record):
    """Other work in a trace."""

    name: Annotated[str, "As the trace has it"]
    calls: Annotated[int, "In the whole trace"]
    time_us: Annotated[float, "Of those calls", Digits(2)]
    inside_graph: Annotated[bool, "It ran between two kernels of one graph"]


class ReportedFinding(Record):
    """A finding.

    Its five fields of place are those of its costliest occurrence. [Rules](rules.md) explains the grades.
    """

    rule: Annotated[str, "Its name"]
    severity: Annotated[Severity, "How much it matters"]
    confidence: Annotated[Confidence, "How sure the rule is"]
    evidence: Annotated[Evidence, "What it rests on"]
    message: Annotated[str, "For people"]
    details: Annotated[Sequence[str], "The evidence, a line each"]
    fingerprint: Annotated[str, "Survives renumbered kernels and buffers, and moved lines"]
    graph: Annotated[str, "As in an occurrence"]
    kernel: Annotated[str | None, "As in an occurrence"]
    buffer: Annotated[str | None, "As in an occurrence"]
    location: Annotated[Location, "As in an occurrence"]
    user_line: Annotated[UserLine | None, "As in an occurrence"]
    occurrences: Annotated[Sequence[ReportedOccurrence], "Every one, the costliest first"]
    cost: Annotated[ReportedCost, "What a remedy could save"]
    remedies: Annotated[Sequence[ReportedRemedy], "The most promising first"]
    not_remedies: Annotated[Sequence[str], "What sounds right and would not work here, with the reason"]
    data: Annotated[Mapping[str, Any], "Its figures for programs, which differ by rule"]
    subject: str  # its buffer or kernel, as a label
    cost_text: str
    is_costly_note: bool
    is_worse: bool  # than in the baseline
    state: str | None  # what became of it between two dumps
    original: Finding  # for what `fix` makes of it


class ReportedOccurrence(Record):
    """An occurrence."""

    graph: Annotated[str, "Its id. Empty for what lies in no graph, such as a graph break"]
    kernel: Annotated[str | None, "Its name"]
    buffer: Annotated[str | None, "Its name"]
    location: Annotated[Location, "In the input"]
    user_line: Annotated[UserLine | None, "In your own source"]


class ReportedCost(Record):
    """A cost."""

    time_us: Annotated[float | None, "In one call of the graph. With no graph, in a step"]
    memory_bytes: Annotated[int | None, "Off the peak"]
    evidence: Annotated[Evidence, "Of the time"]


class ReportedRemedy(Record):
    """A remedy."""

    kind: Annotated[str, "`launch_config`, `option`, `lowering`, `rewrite` or `source`"]
    summary: Annotated[str, "For people"]
    options: Annotated[Mapping[str, Any] | None, "torch's settings by dotted name, to be set together"]
    config: Annotated[ReportedLaunchConfig | None, "For the finding's kernel"]
    caveat: Annotated[str | None, "What else it may affect"]
    lowering: Annotated[Mapping[str, Sequence[str]] | None, "Ops, by the keyword of `kernlint.apply`"]
    rewrite: Annotated[Sequence[str] | None, "The names for `rewrite=`"]
    code: Annotated[str | None, "For some source remedies: what to write"]


class ReportedRewrite(Record):
    """The sites of a rewrite.

    Those at one line with one outcome are folded.
    """

    rewrite: Annotated[str, "Its name"]
    rewritten: Annotated[bool, "False for a near match that was left alone"]
    summary: Annotated[str, "What was done, or why not"]
    user_line: Annotated[UserLine | None, "In your own source"]
    sites: Annotated[int, "How many the graphs hold"]
    graphs: Annotated[Sequence[str], "Their ids"]
    gain_us: Annotated[float | None, "In a step, as the rewrite estimated it", Digits(2)]


class ReportedSkip(Record):
    """Something skipped."""

    location: Annotated[Location, "In the input"]
    reason: Annotated[str, "For people"]
    loss: Annotated[GapKind | None, "Set if it makes the run incomplete"]


class ReportedBaseline(Record):
    """The baseline."""

    accepted: Annotated[int, "Findings that it holds, and that are left out"]
    gone: Annotated[int, "Its entries that no finding matched"]
