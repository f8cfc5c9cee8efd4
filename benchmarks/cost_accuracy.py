"""Scores the memory and time estimates against what the GPU measured.

python -m benchmarks.cost_accuracy [-v]
"""

import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import kernlint
from benchmarks.corpus import dump_path, truths
from kernlint.analysis.arithmetic import matmul_operands
from kernlint.report.kernel_records import reported_kernel

CUBLAS_WORKSPACE = 32 << 20  # for each thread that calls it: the backward has its own
MODELS = ("hf_", "vision_", "decoder_")
LONG_KERNEL_US = 50


class Peak(NamedTuple):
    name: str
    low: int
    high: int
    truth: int  # less the library workspaces

    @property
    def error(self) -> float:
        """How far the truth lies outside the range, as a share of the truth."""
        return (min(max(self.truth, self.low), self.high) - self.truth) / self.truth


class Timed(NamedTuple):
    name: str
    kernel: str
    roofline_us: float
    measured_us: float


class Scores(NamedTuple):
    inference: list[Peak]
    training: list[Peak]
    kernels: list[Timed]

    def roofline_ratios(self) -> list[float]:
        return [k.roofline_us / k.measured_us for k in self.kernels if k.measured_us > LONG_KERNEL_US]

    def rank_correlations(self) -> dict[str, float]:
        models = {k.name for k in self.kernels if k.name.startswith(MODELS)}
        return {name: _spearman([k for k in self.kernels if k.name == name]) for name in sorted(models)}


def _ranks(values: Sequence[float]) -> list[float]:
    return [sum(other < value for other in values) + values.count(value) / 2 for value in values]


def _spearman(kernels: list[Timed]) -> float:
    return statistics.correlation(
        _ranks([k.roofline_us for k in kernels]), _ranks([k.measured_us for k in kernels])
    )


def _timed(name: str, report: kernlint.Report, truth: dict[str, Any]) -> Iterator[Timed]:
    measured = {kernel["name"]: kernel["us_per_call"] for kernel in truth["kernels"]}
    for analysis in report.analyses:
        for kernel in analysis.graph.kernels:
            roofline = reported_kernel(analysis, kernel).floor_us
            if measured.get(kernel.name) and roofline is not None:
                yield Timed(name, kernel.name, roofline, measured[kernel.name])


def score() -> Scores:
    scores = Scores([], [], [])
    for name, truth in truths().items():
        if "retune" in truth["config"]:
            continue  # its text is that of the default
        report = kernlint.analyze(dump_path(name), gpu="h200")
        scores.kernels.extend(_timed(name, report, truth))
        workspaces = [any(map(matmul_operands, graph.calls)) for graph in report.graphs]
        graph = report.graphs[0]
        if steps := report.program.steps:
            threads = {graph.phase for graph, used in zip(report.graphs, workspaces, strict=True) if used}
            peak = truth["peak_bytes"] - CUBLAS_WORKSPACE * len(threads)
            scores.training.append(Peak(name, max(s.low for s in steps), max(s.high for s in steps), peak))
            continue
        estimate = report.analyses[0].peak_bytes
        if estimate and len(report.graphs) == 1 and not graph.example_sizes and not graph.partitions:
            peak = truth["peak_bytes"] - CUBLAS_WORKSPACE * any(workspaces)
            scores.inference.append(Peak(name, estimate, estimate, peak))
    return scores


def main() -> None:
    scores = score()
    for label, peaks, limit in (("inference", scores.inference, 0.05), ("training", scores.training, 0.10)):
        within = sum(abs(peak.error) <= limit for peak in peaks)
        worst = max(abs(peak.error) for peak in peaks)
        print(f"peak memory, {label}: {within} of {len(peaks)} within {limit:.0%}; worst {worst:.1%}")
        for peak in peaks:
            if "-v" in sys.argv or abs(peak.error) > limit:
                print(f"  {peak.name}: {peak.low >> 20} to {peak.high >> 20} MiB, truth {peak.truth >> 20}")
    print(
        f"  median width of the range: {statistics.median(p.high / p.low - 1 for p in scores.training):.0%}"
    )
    ratios = scores.roofline_ratios()
    print(
        f"roofline time, {len(ratios)} kernels over {LONG_KERNEL_US} us: not above the measured time for "
        f"{sum(ratio <= 1 for ratio in ratios) / len(ratios):.1%}; "
        f"median {statistics.median(ratios):.0%} of it"
    )
    for name, correlation in scores.rank_correlations().items():
        print(f"  Spearman, {name}: {correlation:.2f}")


if __name__ == "__main__":
    main()
