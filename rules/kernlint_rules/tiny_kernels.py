"""Launching the kernels takes longer than running them.

## What it does

It finds a graph with dozens of launches that each finish within a few microseconds, where the host needs
longer to issue a call's launches than the GPU needs to run them.

## Why it is bad

The GPU idles between launches. Faster kernels change nothing, and the loss shows in wall time, not in the sum
of kernel times.

## Example

```python
torch.compile(lambda *parts: [part.softmax(-1) for part in parts])
```

With 64 small tensors, a call took 1.41 ms on an H200, of which the GPU worked for 0.08 ms. With
`mode="reduce-overhead"` it took 0.22 ms. That is 18 us a launch on that host; set `launch-us` for yours.

## Remedies

- Use CUDA graphs: `mode="reduce-overhead"`, which sets `triton.cudagraphs`.
- Set `combo_kernels`, which merges independent kernels, or batch the small tensors into one.

## Not reported

A graph that already runs as CUDA graphs, and one with enough GPU work to hide its launches. It is a note
where the margin is small, where other graphs of the step keep the GPU busy, where sizes are dynamic, and
before torch 2.9, whose dumps do not show CUDA graphs. No dump shows a CUDA graph that the program records
itself, as inference servers do; `kernlint capture` sees it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, GraphAnalysis, Option, Options, ProgramAnalysis, Remedy, rule
from kernlint.text import format_time
from kernlint_rules._calls import has_gpu

NAME = "tiny-kernels"
_CUDA_GRAPHS = "triton.cudagraphs"
_PARTITIONS_SINCE = (2, 9)
_TINY_US = 5
# Estimated GPU time is close to a floor and hosts differ, so a warning needs this much room.
_CLEAR_MARGIN = 3


@rule(
    NAME,
    scope="program",
    options={
        "min-launches": Option(24, "Leave out graphs with fewer tiny launches than this."),
        "launch-us": Option(18, "The microseconds that the host spends on one launch."),
    },
)
def check(program: ProgramAnalysis, options: Options) -> Iterator[Finding]:
    launch_us = options["launch-us"]
    counted = [analysis for analysis in program.analyses if analysis.calls is not None]
    is_program_bound = _is_launch_bound(program, counted, launch_us)
    for analysis in program.analyses:
        if not has_gpu(analysis.graph) or _is_replayed(analysis):
            continue
        tiny = [
            step
            for step, time in analysis.times.items()
            if time.bytes_moved is not None and time.us < _TINY_US
        ]
        if (
            len(tiny) >= max(options["min-launches"], 1)
            and len(analysis.times) * launch_us > analysis.time_us
        ):
            if analysis.calls:
                is_bound = is_program_bound
            else:
                step = analysis.step_memory.graphs if analysis.step_memory else (analysis.graph.id,)
                is_bound = _is_launch_bound(program, [program[graph] for graph in step], launch_us)
            if is_bound or 2 * len(tiny) > len(analysis.times):
                yield _finding(analysis, tiny, launch_us, is_bound)


def _is_replayed(analysis: GraphAnalysis) -> bool:
    run = analysis.graph.run
    if run and (run.settings.get(_CUDA_GRAPHS) or "replay" in (run.step or "")):
        return True
    return analysis.graph.partitions > 0


def _is_launch_bound(program: ProgramAnalysis, graphs: Sequence[GraphAnalysis], launch_us: float) -> bool:
    """The host runs ahead during long kernels, so it is the whole step that counts."""
    weights = [(analysis, program.weight(analysis.graph.id) or 1) for analysis in graphs]
    host = sum(len(analysis.times) * launch_us * weight for analysis, weight in weights)
    return host >= _CLEAR_MARGIN * sum(analysis.time_us * weight for analysis, weight in weights)


def _doubt(analysis: GraphAnalysis) -> str | None:
    graph = analysis.graph
    if graph.example_sizes:
        return "its sizes are dynamic: others may be larger, and CUDA graphs record each size anew"
    if any(time.bytes_moved is None and time.measured_us is None for time in analysis.times.values()):
        return "some steps are of unknown size, and may keep the GPU busy"
    if graph.run is None and analysis.release.oldest < _PARTITIONS_SINCE:
        return "before torch 2.9 a dump does not show whether CUDA graphs are on already"
    return None


def _finding(analysis: GraphAnalysis, tiny: list[int], launch_us: float, is_bound: bool) -> Finding:
    launches, doubt = len(analysis.times), _doubt(analysis)
    host = launches * launch_us
    remedies, not_remedies = knobs.sort_offers(
        knobs.offer(
            {_CUDA_GRAPHS: True}, 'use CUDA graphs: torch.compile(mode="reduce-overhead")', analysis.release
        ),
        knobs.offer(
            {"combo_kernels": True},
            "combo_kernels=True merges kernels that are independent",
            analysis.release,
        ),
        Remedy("source", "batch the small tensors, so that one kernel handles many"),
    )
    return Finding(
        rule=NAME,
        severity="warning" if is_bound and not doubt else "note",
        confidence="low" if doubt else "medium",
        evidence="estimated",
        message=f"{len(tiny)} of a graph's {launches} launches run for under {_TINY_US} us",
        cause="launch overhead",
        occurrences=(analysis.at(location=analysis.graph.steps[tiny[0]].location),),
        cost=Cost(host - analysis.time_us),
        details=(
            f"at {launch_us:g} us a launch the host needs {format_time(host)} a call"
            + (f", and the GPU about {format_time(analysis.time_us)}" if analysis.rates.known else ""),
            doubt or "the gain shows in wall time only, and not if the program records a CUDA graph itself",
        ),
        remedies=remedies,
        not_remedies=not_remedies,
        data={"launches": launches, "tiny": len(tiny)},
    )
