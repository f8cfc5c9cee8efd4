"""Time a dump's kernels under other launch configs, in a child process that has torch and a GPU."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernlint.analysis.resources import config_resources
from kernlint.errors import KernlintError
from kernlint.experiment.tune.inputs import Untunable, describe_arguments, grid, largest_launch
from kernlint.experiment.tune.results import TunedKernel, Tuning, clear_winner, inductors_choice, read_timing
from kernlint.experiment.tune.targets import Target, configs_to_try
from kernlint.inductor.compile_job import describe_job, why_not_compilable
from kernlint.model.config import LaunchConfig
from kernlint.progress import progress
from kernlint.remedy.fixes import why_not_pinnable
from kernlint.runtime.child import find_python, run_probe

_SECONDS_TO_START = 120
_SECONDS_A_CONFIG = 60
_WIDEST_TOLERANCE = 0.5  # half-precision atomics can be so noisy that any output would agree


@dataclass(slots=True)
class _Work:
    target: Target
    configs: list[LaunchConfig]  # Inductor's own first
    defaults: int
    request: dict[str, Any]
    faults: dict[LaunchConfig, str] = field(default_factory=dict)


def tune(
    targets: Sequence[Target], *, python: str | None = None, configs: int = 12, rounds: int = 15
) -> Tuning:
    """Try `configs` alternatives for each kernel, and time each `rounds` times."""
    done: dict[int, TunedKernel] = {}
    waiting: dict[int, _Work] = {}
    for at, target in enumerate(targets):
        try:
            waiting[at] = _prepare(target, configs)
        except Untunable as reason:
            done[at] = TunedKernel(target.graph.id, target.kernel, problem=str(reason))
    reply: Mapping[str, Any] = {}
    with (
        tempfile.TemporaryDirectory(prefix="kernlint-") as folder,
        progress("tuning", len(waiting)) as update,
    ):
        marks = Path(folder, "progress")
        marks.touch()
        while waiting:
            kernels = [work.request for work in waiting.values()]
            reply = run_probe(
                "tune.worker",
                {"kernels": kernels, "rounds": rounds, "progress": str(marks)},
                python=python,
                env={"TRITON_CACHE_DIR": str(Path(folder, "triton"))},
                timeout=_SECONDS_TO_START + _SECONDS_A_CONFIG * sum(len(each["jobs"]) for each in kernels),
                on_poll=lambda: update(marks.stat().st_size),
            )
            if reply["gpu"] is None and not reply["interpreted"]:
                raise KernlintError(
                    f"tune needs an NVIDIA GPU, and torch {reply['torch']} in {find_python(python)} "
                    "sees none. Without one, `kernlint fix --compile` chooses a config by its registers"
                )
            for at, result in zip(list(waiting), reply["kernels"], strict=False):
                if "fault" not in result or not _prepare_retry(waiting[at], result):
                    done[at] = _conclude(waiting.pop(at), result)
    return Tuning(tuple(done[at] for at in range(len(targets))), reply.get("gpu"), reply.get("torch"))


def _prepare(target: Target, count: int) -> _Work:
    graph, kernel = target.graph, target.kernel
    if reason := why_not_compilable(kernel) or why_not_pinnable(kernel):
        raise Untunable(reason)
    chosen = graph.run.chosen.get(kernel.name) if graph.run else None
    candidates = config_resources(kernel, graph.release, target.card)
    defaults = [chosen.config] if chosen else [candidate.config for candidate in candidates]
    if not defaults:
        raise Untunable("the config that Inductor gives it is not known")
    launch = largest_launch(graph, kernel)
    configs = [*defaults, *configs_to_try(target, defaults, count)]
    jobs = [{**describe_job(kernel, config), "grid": grid(kernel, launch, config)} for config in configs]
    request = {**describe_arguments(graph, kernel, launch), "jobs": jobs, "zero_indices": False}
    return _Work(target, configs, len(defaults), request)


def _prepare_retry(work: _Work, result: Mapping[str, Any]) -> bool:
    """After a fault, change the request so that it should not recur. False if nothing would help."""
    culprit = len(result["configs"]) - 1
    if result.get("compared") or culprit < 0:
        return False
    if culprit >= work.defaults:
        work.faults[work.configs.pop(culprit)] = result["fault"]
        del work.request["jobs"][culprit]
        return True
    if work.request["zero_indices"] or not any(pool["indices"] for pool in work.request["pools"].values()):
        return False
    work.request["zero_indices"] = True
    return True


def _conclude(work: _Work, result: Mapping[str, Any]) -> TunedKernel:
    graph, kernel = work.target.graph.id, work.target.kernel
    if "fault" in result:
        return TunedKernel(graph, kernel, problem=f"it failed on made-up inputs: {result['fault']}")
    if "problem" in result:
        return TunedKernel(graph, kernel, problem=result["problem"])
    rows = [*zip(work.configs, result["configs"], strict=True)]
    rows += [(config, {"failure": fault}) for config, fault in work.faults.items()]
    tolerance = result.get("tolerance")
    if tolerance is not None and tolerance > _WIDEST_TOLERANCE:
        tolerance = None
    timings = tuple(read_timing(config, row, tolerance) for config, row in rows)
    if all(timing.failure for timing in timings):
        return TunedKernel(graph, kernel, problem=f"no config could be launched: {timings[0].failure}")
    note = None
    if tolerance is None:
        note = "made-up inputs gave no outputs that could be compared, so no config is chosen"
    elif work.request["zero_indices"]:
        note = "random indices were out of range, so all are 0; the program's own may time differently"
    default = inductors_choice(timings[: work.defaults])
    return TunedKernel(graph, kernel, timings, default, clear_winner(timings, default), note=note)
