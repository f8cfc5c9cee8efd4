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

from kernlint.analysis.patterns.host import doubt, host_us, is_launch_bound
from kernlint.inductor.settings import CUDA_GRAPHS, runs_in_vllm
from kernlint.remedy import knobs
from kernlint.rule import Cost, Finding, Option, Options, ProgramAnalysis, Remedy, finding, rule
from kernlint.text import format_time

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
    for analysis in program.analyses:
        runs = analysis.flow.has_gpu and analysis.times and program.step.calls(analysis.graph.id)
        if not runs or analysis.replayed or analysis.cuda_graphs_skipped or runs_in_vllm(analysis.graph):
            continue
        launches, host = len(analysis.times), host_us(analysis, options["launch-us"])
        tiny = [at for at, time in analysis.times.items() if time.is_known and time.us < host / launches]
        if len(tiny) < max(options["min-launches"], 1) or host <= analysis.time_us:
            continue
        is_bound, unsure = is_launch_bound(program, analysis, options["launch-us"]), doubt(program, analysis)
        if is_bound or 2 * len(tiny) > launches:
            gpu = f", and the GPU about {format_time(analysis.time_us)}" if analysis.rates.known else ""
            yield finding(
                "warning" if is_bound and not unsure else "note",
                "low" if unsure else "medium",
                f"{len(tiny)} of a graph's {launches} launches take less time to run than to issue",
                cause="launch overhead",
                at=analysis.at(location=analysis.flow.work[tiny[0]].location),
                cost=Cost(host - analysis.time_us),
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
