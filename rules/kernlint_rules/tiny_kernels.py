"""Launching the kernels takes longer than running them.

## What it does

It finds a graph with dozens of launches that each finish before the next is issued, where the host needs
longer to issue a call's launches than the GPU needs to run them.

## Why it is bad

The GPU idles between launches. Faster kernels change nothing, and the loss shows in wall time, not in the sum
of kernel times.

## Example

```python
torch.compile(lambda *parts: [part.softmax(-1) for part in parts])
```

With 64 small tensors, a call took 1.41 ms on an H200, of which the GPU worked for 0.08 ms. With
`mode="reduce-overhead"` it took 0.22 ms. Hosts differ: set `launch-us` for yours.

## Remedies

- Use CUDA graphs: `mode="reduce-overhead"`, which sets `triton.cudagraphs`.
- Set `combo_kernels`, which merges independent kernels, or batch the small tensors into one.

## Not reported

A graph whose CUDA graphs were skipped, which belongs to `cudagraph-skip`; one that runs as CUDA graphs or in
vLLM, which records its own and merges kernels, and one with enough GPU work to hide its launches. It is a
note where the margin is small, where other graphs of the step keep the GPU busy, where sizes are dynamic,
where the step has collectives, and before torch 2.9, whose dumps do not show CUDA graphs. No dump shows a
CUDA graph that the program records itself, as inference servers do; `kernlint capture` sees it.
"""

from collections.abc import Iterator

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.step import Step
from kernlint.inductor.features import GRAPH_PARTITIONS
from kernlint.inductor.settings import CUDA_GRAPHS, runs_in_vllm
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_time

_CLEAR_MARGIN = 2  # hosts differ by about this much
_SETTINGS = {
    CUDA_GRAPHS: 'use CUDA graphs: torch.compile(mode="reduce-overhead")',
    "combo_kernels": "combo_kernels=True merges kernels that are independent",
}
_WALL_TIME = "the gain shows in wall time only, and not if the program records a CUDA graph itself"


@rule(
    "tiny-kernels",
    scope="program",
    options={
        "min-launches": Option(24, "Leave out graphs with fewer tiny launches than this."),
        "launch-us": Option(
            None, "The microseconds that the host spends on a launch, in place of the model's."
        ),
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    launch_us = options["launch-us"]
    for analysis in program.analyses:
        runs = analysis.flow.has_gpu and analysis.times and program.step.calls(analysis.graph.id)
        if not runs or analysis.replayed or analysis.cuda_graphs_skipped or runs_in_vllm(analysis.graph):
            continue
        launches = len(analysis.times)
        host = analysis.host_us if launch_us is None else launches * launch_us
        tiny = [at for at, time in analysis.times.items() if time.is_known and time.us < host / launches]
        if len(tiny) < max(options["min-launches"], 1) or host <= analysis.time_us:
            continue
        is_bound = _is_launch_bound(program.step_of(analysis.graph.id), launch_us)
        lost = host - analysis.time_us
        if program.whole_step and launch_us is None:  # eager work may keep the GPU busy meanwhile
            lost = min(lost, program.step.waiting_us / program.step.calls(analysis.graph.id))
        unsure = _doubt(program, analysis)
        if is_bound or 2 * len(tiny) > launches:
            gpu = f", and the GPU about {format_time(analysis.time_us)}" if analysis.rates.known else ""
            yield finding(
                "warning" if is_bound and not unsure else "note",
                "low" if unsure else "medium",
                f"{len(tiny)} of a graph's {launches} launches take less time to run than to issue",
                cause="launch overhead",
                at=analysis.at(location=analysis.flow.work[tiny[0]].location),
                cost=Cost(lost),
                details=(
                    f"at {format_time(host / launches)} a launch the host needs "
                    f"{format_time(host)} a call{gpu}",
                    unsure or _WALL_TIME,
                ),
                offers=(
                    *(knobs.offer({name: True}, text, analysis.release) for name, text in _SETTINGS.items()),
                    Remedy("source", "batch the small tensors, so that one kernel handles many"),
                ),
                data={"launches": launches, "tiny": len(tiny)},
            )


def _is_launch_bound(step: Step, launch_us: float | None) -> bool:
    """The host runs ahead during long kernels, so it is the graph's whole step that counts."""
    launches = sum(frequency * len(work.times) for frequency, work in step.all_work())
    return (step.host_us if launch_us is None else launches * launch_us) >= _CLEAR_MARGIN * step.gpu_us


def _doubt(program: ProgramAnalysis, analysis: GraphAnalysis) -> str | None:
    """Why a graph that looks launch-bound may not be, or may not gain from CUDA graphs."""
    graph = analysis.graph
    if graph.example_sizes:
        return "its sizes are dynamic: others may be larger, and CUDA graphs record each size anew"
    if any(time.bytes_moved is None and time.measured_us is None for time in analysis.times.values()):
        return "some steps are of unknown size, and may keep the GPU busy"
    step = program.whole_step
    if (step and step.collectives) or any(work.is_collective for work, _ in analysis.flow.calls):
        return "the step has collectives, and CUDA graphs record again whenever gathered weights move"
    if graph.run is None and not GRAPH_PARTITIONS.surely_in(analysis.release):
        return f"before torch {GRAPH_PARTITIONS} a dump does not show whether CUDA graphs are on already"
    return None
