"""The cost model's scoreboard. Each program is scored with constants fitted on the others.

python -m benchmarks.costs.score [-v] [--shipped] [--python ENV_WITH_TRITON]
"""

import argparse
import csv
import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import kernlint
from benchmarks.costs import eager
from benchmarks.costs.fit import fit, samples_of
from benchmarks.costs.recordings import FIXTURES, Recording, load_all, log_path
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.fitted import FITTED
from kernlint.analysis.program import ProgramAnalysis
from kernlint.analysis.timing import SHORTEST_KERNEL_US
from kernlint.engine.findings import run_rules
from kernlint.engine.registry import choose_rules
from kernlint.model.finding import Finding

FACTOR, STEP_ERROR, LONG_US = 1.33, 0.15, 20
SLOW_RATIO, SLOW_SHARE, HEALTHY_RATIO = 2, 0.05, 1.5
COSTLY = ("tall_rmsnorm_8192", "flex_fp32", "flex_fp32_narrow", "flex_fp32_wide")
# For each report program whose fault shows in its log, the rule that names it.
REPORTS = {
    "wide_head_gqa": "unfused-attention",
    "moe_combine_bmm": "thin-matmul",
    "short_conv": "short-convolution",
    "block_fp8_cast": "second-read",
    "cumprod_backward": "unrolled-gradient",
    "checkpoint_twice": "idle-tensors",
    "scheduled_lr": "recompile-limit",
    "decode_cache_skip": "cudagraph-skip",
}


class Check(NamedTuple):
    what: str
    passed: bool
    weight: float = 1


class Scored(NamedTuple):
    recording: Recording
    constants: CostConstants
    program: ProgramAnalysis

    def warnings(self, with_trace: bool = False) -> list[Finding]:
        program = self.recording.analysed(self.constants, True) if with_trace else self.program
        return [f for f in run_rules(program, choose_rules(None, (), {})).findings if f.reaches("warning")]

    def kernels(self) -> dict[tuple[str, str], tuple[float, float]]:
        """The measured time and the roofline time of each kernel in a step, by graph and name."""
        totals: dict[tuple[str, str], tuple[float, float]] = defaultdict(lambda: (0, 0))
        for timed in self.recording.launches():
            us, roofline = totals[key := (timed.analysis.graph.id, timed.kernel.name)]
            own = max(timed.analysis.times[timed.index].roofline_us or timed.us, SHORTEST_KERNEL_US)
            totals[key] = us + timed.calls * timed.us, roofline + timed.calls * own
        return totals


def kernel_times(scored: Scored) -> Iterator[Check]:
    for timed in scored.recording.launches():
        if timed.us > LONG_US:
            us = scored.program[timed.analysis.graph.id].times[timed.index].predicted_us or 0
            what = f"{scored.recording.name} {timed.kernel.name[-30:]}: {us:.0f} us for {timed.us:.0f}"
            yield Check(what, 1 / FACTOR <= us / timed.us <= FACTOR, timed.us * timed.calls)


def step_time(scored: Scored) -> Iterator[Check]:
    error = (scored.program.step.predicted_us or 0) / scored.recording.gpu_us - 1
    yield Check(f"{scored.recording.name}: {error:+.0%}", abs(error) <= STEP_ERROR)


def eager_times(recording: eager.EagerRecording, constants: CostConstants) -> Iterator[tuple[Check, float]]:
    """Each operator, with what it adds to the predicted step. One that is untimed is a miss."""
    model = recording.model(constants)
    for call, measured, calls, _ in recording.operators:
        us = model.call(call).predicted_us or 0
        what = f"{recording.program} {call.target}: {us:.0f} us for {measured:.0f}"
        yield Check(what, measured / FACTOR <= us <= measured * FACTOR, measured * calls), us * calls


def eager_scoreboard(
    models: Sequence[eager.EagerRecording], constants: Mapping[str, CostConstants], verbose: bool
) -> None:
    for name, held_out in (("eager models", False), ("held-out eager models", True)):
        operators, steps = [], []
        for recording in (each for each in models if each.is_held_out == held_out):
            checks, times = zip(*eager_times(recording, constants[recording.program]), strict=True)
            operators += checks
            error = sum(times) / recording.gpu_us - 1
            steps.append(Check(f"{recording.program}: {error:+.0%}", abs(error) <= STEP_ERROR))
        show(f"Time in operators that is within a factor of {FACTOR}: {name}", "85%", operators, verbose)
        show(f"GPU time a step within {STEP_ERROR:.0%}: {name}", "90%", steps, verbose)


def costly_cases(by_name: Mapping[str, Scored]) -> Iterator[Check]:
    """The longest launch of programs whose time is nearly all one fault."""
    for name in COSTLY:
        timed = max(by_name[name].recording.launches(), key=lambda timed: timed.us)
        us = by_name[name].program[timed.analysis.graph.id].times[timed.index].predicted_us or 0
        print(f"    {name}: {us / 1000:.1f} ms for {timed.us / 1000:.1f}")
        yield Check(name, 1 / 3 <= us / timed.us <= 3)


def slow_kernels(scored: Scored, with_trace: bool = False) -> Iterator[Check]:
    least = SLOW_SHARE * scored.recording.gpu_us
    slow = [
        key
        for key, (us, roofline) in scored.kernels().items()
        if us > max(SLOW_RATIO * roofline, roofline + least)
    ]
    warned = {(p.graph, p.kernel) for f in scored.warnings(with_trace) for p in f.occurrences} if slow else ()
    return (Check(f"{scored.recording.name} {key[1][-30:]}", key in warned) for key in slow)


def true_alarms(scored: Scored) -> Iterator[Check]:
    kernels = scored.kernels()
    for finding in scored.warnings():
        if finding.rule == "slow-kernel" and (key := (finding.graph, finding.kernel)) in kernels:
            ratio = kernels[key][0] / kernels[key][1]
            yield Check(
                f"{scored.recording.name} {key[1][-30:]}: {ratio:.2f} rooflines", ratio > HEALTHY_RATIO
            )


def directions(by_name: Mapping[str, Scored]) -> Iterator[Check]:
    """For each change that moved time or memory by over 5%, whether the prediction does too."""
    with open(FIXTURES / "fleet" / "results.tsv") as file:
        rows = [
            row for row in csv.DictReader(file, delimiter="\t") if row["change"][:6] not in ("", "source")
        ]
    for row in rows:
        variant, baseline = (
            by_name[name].program.step for name in (row["name"], row["name"].partition(".")[0])
        )
        for column, figure in (("gpu_change", "predicted_us"), ("peak_change", "peak_bytes")):
            if abs(real := float(row[column].rstrip("%") or 0) / 100) > 0.05:
                change = getattr(variant, figure) / getattr(baseline, figure) - 1
                yield Check(f"{row['name']} {figure}: {change:+.1%} for {real:+.0%}", change * real > 0)


def reports() -> Iterator[Check]:
    """With the shipped constants: these rules turn on a graph's structure and on torch's own warnings."""
    for name, rule in REPORTS.items():
        for form in (name, f"{name}.cured"):
            findings = kernlint.analyze(log_path(form, "fleet"), gpu="h100").findings
            yield Check(
                form, any(f.rule == rule and f.reaches("warning") for f in findings) == (form == name)
            )


def severities(by_name: Mapping[str, Scored]) -> Iterator[Check]:
    """The rows of `cases.tsv` whose dumps have a trace. The tests check all, with the shipped constants."""
    with open(FIXTURES / "cases.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:
        for name in filter(by_name.__contains__, (row["fires_on"], row["quiet_on"])):
            if by_name[name].recording.folder == "corpus":
                findings = run_rules(by_name[name].program, choose_rules(None, (), {})).findings
                fires = any(f.rule == row["rule"] and f.reaches(row["severity"]) for f in findings)
                yield Check(f"{row['rule']} on {name}", fires == (name == row["fires_on"]))


def compiled_spill(scored: Scored, python: str) -> str:
    """What the mix-order kernel of `tall_rmsnorm_8192` loses to its spills."""
    program = kernlint.analyze(
        log_path(scored.recording.name, "corpus"), gpu="h200", compile=True, python=python
    ).program
    fresh = ProgramAnalysis(
        [a.graph for a in program.analyses],
        {a.graph.id: a.card for a in program.analyses},
        resources={90: program.analyses[0].resources},
        constants=scored.constants,
    )
    finding = run_rules(fresh, choose_rules(None, (), {})).findings[0]
    us, roofline = scored.kernels()[finding.graph, finding.kernel]
    return f"{finding.cost.time_us / 1000:.1f} ms for {(us - roofline) / 1000:.1f} ms"


def show(label: str, target: str, checks: Iterable[Check], verbose: bool) -> None:
    checks = sorted(checks, key=lambda check: -check.weight)
    share = sum(check.weight for check in checks if check.passed) / sum(check.weight for check in checks)
    print(
        f"| {label} | {share:.0%} ({sum(check.passed for check in checks)} of {len(checks)}) | {target} |",
        flush=True,
    )
    for check in [check for check in checks if verbose and not check.passed][:15]:
        print(f"    {check.what}")


def scoreboard(every: Sequence[Scored], verbose: bool) -> None:
    by_name = {scored.recording.name: scored for scored in every}
    groups = {
        "H100 models": [s for s in every if s.recording.is_model and s.recording.folder == "fleet"],
        "H100 variants and reports": [
            s for s in every if not s.recording.is_model and s.recording.folder == "fleet"
        ],
        "further H100 models": [s for s in every if s.recording.folder == "further"],
        "held-out H100 models": [s for s in every if s.recording.folder == "held_out"],
        "H200 models": [s for s in every if s.recording.folder == "later"],
        "H200 corpus": [s for s in every if s.recording.folder == "corpus"],
    }
    models = [scored for name, members in groups.items() if name.endswith("models") for scored in members]
    print("| Figure | Result | Target |\n|---|--:|--:|")
    for label, target, check in (
        (f"Time in kernels over {LONG_US} us that is within a factor of {FACTOR}", "85%", kernel_times),
        (f"GPU time a step within {STEP_ERROR:.0%}", "90%", step_time),
    ):
        for name, members in groups.items():
            show(f"{label}: {name}", target, (c for scored in members for c in check(scored)), verbose)
    show("Slow kernels that draw a warning", "80%", (c for s in models for c in slow_kernels(s)), verbose)
    show("The same, with a trace", "100%", (c for s in models for c in slow_kernels(s, True)), verbose)
    for name, members in (("models", models), ("H200 corpus", groups["H200 corpus"])):
        label = f"`slow-kernel` warnings on a kernel over {HEALTHY_RATIO} times its roofline time: {name}"
        show(label, "90%", (c for scored in members for c in true_alarms(scored)), verbose)
    show("Changes over 5% whose direction is predicted", "80%", directions(by_name), verbose)
    show("Report programs that are named, and cured forms that are not", "100%", reports(), verbose)
    show("Costly launches within a factor of 3", "100%", costly_cases(by_name), verbose)
    show("Severities of `cases.tsv`", "100%", severities(by_name), verbose)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-v", "--verbose", action="store_true", help="list the largest misses")
    parser.add_argument(
        "--shipped", action="store_true", help="use the shipped constants: quick, but no test"
    )
    parser.add_argument("--python", help="an environment with torch 2.11 and Triton, for the --compile row")
    options = parser.parse_args()
    gc.disable()  # millions of parsed operations stay alive throughout
    recordings = load_all()
    uncompiled = eager.load_all()
    scored = [each for each in recordings if each.folder != "operators" or each.name in COSTLY]
    models = [recording for recording in uncompiled if recording.is_model]
    constants = dict.fromkeys((recording.program for recording in (*scored, *models)), FITTED)
    if not options.shipped:
        samples = samples_of(recordings, uncompiled)
        constants = {program: fit(samples, FITTED, leaving_out=program) for program in constants}
    every = [Scored(r, constants[r.program], r.analysed(constants[r.program])) for r in scored]
    scoreboard(every, options.verbose)
    eager_scoreboard(models, constants, options.verbose)
    if options.python:
        tall = next(scored for scored in every if scored.recording.name == "tall_rmsnorm_8192")
        result = compiled_spill(tall, options.python)
        print(f"| `tall_rmsnorm_8192` with `--compile` | {result} | a factor of 2 |")


if __name__ == "__main__":
    main()
