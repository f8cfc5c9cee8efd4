"""Parses many modules, each distinct kernel once, on several cores if there are enough kernels."""

from __future__ import annotations

import gc
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kernlint.model.graph import Graph
from kernlint.model.kernel import Kernel
from kernlint.model.source import SourceModule
from kernlint.parse.kernel.definition import kernel_digest, parse_kernel
from kernlint.parse.module import KernelMemo, parse_module
from kernlint.parse.outline import outline
from kernlint.parse.syntax import Syntax
from kernlint.progress import progress

# Below this much text, starting workers and passing results back costs more than it saves.
_CHARACTERS_PER_WORKER = 1_500_000
_KERNELS_PER_TASK = 100


def parse_modules(modules: Sequence[SourceModule], workers: int = 1) -> list[Graph]:
    shares = sum(len(module.text) for module in modules) // _CHARACTERS_PER_WORKER
    workers = min(workers, shares)
    syntax, graphs = Syntax(), []
    with collector_paused():
        memo = _kernels_in_parallel(modules, workers) if workers > 1 else {}
        with progress("parsing graphs", len(modules)) as update:
            for module in modules:
                graphs.append(parse_module(module, syntax=syntax, memo=memo))
                if shares > 1:
                    update(len(graphs))
    return graphs


@contextmanager
def collector_paused() -> Iterator[None]:
    """Syntax trees hold no cycles, and scanning them again and again doubles the time of a parse."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _kernels_in_parallel(modules: Sequence[SourceModule], workers: int) -> KernelMemo:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    texts = (text for module in modules for text in outline(module.text).kernels if text.problem is None)
    distinct = list({kernel_digest(text.source): (text.source, text.language) for text in texts}.items())
    tasks = [distinct[at : at + _KERNELS_PER_TASK] for at in range(0, len(distinct), _KERNELS_PER_TASK)]
    memo: KernelMemo = {}
    if len(tasks) < 2:
        return memo
    pool = None
    try:
        pool = ProcessPoolExecutor(
            workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
        )
        with progress("parsing kernels", len(distinct)) as update:
            for parsed in pool.map(_parse_task, tasks):
                memo.update(parsed)
                update(len(memo))
    except (OSError, BrokenExecutor):
        pass  # this process parses whatever the workers did not
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
    return memo


_worker_syntax = Syntax()


def _parse_task(task: list[tuple[str, tuple[str, str]]]) -> dict[str, Kernel | str]:
    with collector_paused():
        return {key: parse_kernel(source, language, _worker_syntax) for key, (source, language) in task}
