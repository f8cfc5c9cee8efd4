"""Exact registers, spills and shared memory, by compiling in the user's Python with no GPU."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernlint.cache import Cache, code_stamp, digest
from kernlint.cores import usable_cores
from kernlint.errors import KernlintError
from kernlint.inductor.compile_job import describe_job, why_not_compilable
from kernlint.model.config import Instructions, LaunchConfig, Resources
from kernlint.model.kernel import Kernel
from kernlint.progress import progress
from kernlint.runtime.compile.toolchain import Toolchain, compiler_settings, find_toolchain

TIME_LIMIT_SECONDS = 120.0
_CODE = ("probe/compile", "runtime/compile", "inductor")  # all that an answer depends on
_MOST_WORKERS = 16

Key = tuple[str, LaunchConfig]  # a kernel's digest, and its config
Job = tuple[Kernel, LaunchConfig]
Answer = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Compiled:
    """Every job is in `resources` or, with its reason, in `failures`."""

    resources: Mapping[Key, Resources]
    failures: Mapping[Key, str]
    toolchain: Toolchain


def compile_configs(
    jobs: Sequence[Job],
    cc: int,
    *,
    python: str | None = None,
    use_cache: bool = True,
    time_limit: float = TIME_LIMIT_SECONDS,
    workers: int | None = None,
) -> Compiled:
    """Compile each kernel under its config for compute capability `cc` (90 for 9.0)."""
    toolchain = find_toolchain(python, use_cache)
    cache = Cache("compiled", use_cache)
    stamp = code_stamp(Path(__file__).parents[2] / name for name in _CODE)
    target = digest(stamp, str(cc), str(toolchain), compiler_settings())
    answers: dict[Key, Answer] = {}
    pending: dict[Key, Job] = {}
    for key, (kernel, config) in {(job[0].digest, job[1]): job for job in jobs}.items():
        if reason := why_not_compilable(kernel):
            answers[key] = {"error": reason}
        elif answer := _remembered(cache.get(digest(target, repr(key))), time_limit):
            answers[key] = answer
        else:
            pending[key] = kernel, config

    def record(key: Key, answer: Answer) -> None:
        answers[key] = answer
        if not answer.get("transient"):
            cache.put(digest(target, repr(key)), json.dumps({**answer, "time_limit": time_limit}).encode())

    if pending:
        workers = workers or min(usable_cores(), _MOST_WORKERS)
        _run_worker(pending, {"cc": cc, "time_limit": time_limit, "workers": workers}, python, record)
    return Compiled(
        resources={key: _resources(answer) for key, answer in answers.items() if "error" not in answer},
        failures={key: answer["error"] for key, answer in answers.items() if "error" in answer},
        toolchain=toolchain,
    )


def _resources(answer: Answer) -> Resources:
    counted = answer["instructions"] and Instructions(**answer["instructions"])
    return Resources(answer["registers"], answer["spill_words"], answer["shared_bytes"], "compiled", counted)


def _remembered(entry: bytes | None, time_limit: float) -> Answer | None:
    if entry is None:
        return None
    answer: Answer = json.loads(entry)
    return None if answer.get("timed_out") and answer["time_limit"] < time_limit else answer


def _run_worker(
    jobs: Mapping[Key, Job], settings: Answer, python: str | None, record: Callable[[Key, Answer], None]
) -> None:
    """Call `record` as each job ends, so that an interrupted run keeps what it has done."""
    import tempfile

    from kernlint.runtime.child import run_probe

    unfinished = dict(enumerate(jobs))
    with (
        tempfile.TemporaryDirectory(prefix="kernlint-", ignore_cleanup_errors=True) as scratch,
        open(os.path.join(scratch, "results"), "w+b") as results,
        progress("compiling kernels", len(jobs)) as report_done,
    ):

        def collect() -> None:
            *lines, partial = results.read().split(b"\n")
            results.seek(-len(partial), os.SEEK_CUR)
            for answer in map(json.loads, lines):
                record(unfinished.pop(answer.pop("index")), answer)
            report_done(len(jobs) - len(unfinished))

        request = {**settings, "scratch": scratch, "results": results.name}
        request["jobs"] = [describe_job(*job) for job in jobs.values()]
        try:
            run_probe("compile.worker", request, python=python, on_poll=collect)
        except KernlintError:
            if len(unfinished) == len(jobs):
                raise
        for key in unfinished.values():
            record(key, {"error": "the compile worker ended before it got to this kernel", "transient": True})
