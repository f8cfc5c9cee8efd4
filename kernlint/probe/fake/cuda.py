"""Stand-ins for the parts of `torch.cuda` that need the driver."""

from __future__ import annotations

import types
from typing import Any

import torch

from ..capture.assumptions import assume
from ..hooks import patch
from . import values


def install() -> None:
    torch.cuda._compile_kernel = lambda *_args, **_kwargs: _SkippedKernel()
    _record_graphs_without_a_driver()
    patch(torch.autograd.profiler.profile, "__init__", _profile_only_the_host)


def _profile_only_the_host(start: Any, *args: Any, **kwargs: Any) -> None:
    """CUPTI crashes on the stand-in for the driver."""
    start(*args, **{**kwargs, "use_device": None, "use_cpu": True})


def _record_graphs_without_a_driver() -> None:
    """The program's code runs while it records, which is all there is to see. A replay does nothing."""
    graph = torch._C._CUDAGraph
    recording: list[None] = []
    for name in vars(graph).copy():
        if not name.startswith("__") and callable(getattr(graph, name)) and "pybind" not in name:
            setattr(graph, name, lambda *_args, **_kwargs: None)
    graph.pool = lambda _graph: (0, 1)
    graph.pools = lambda _graph: []
    graph.capture_begin = lambda *_args, **_kwargs: recording.append(None)
    graph.capture_end = graph.capture_end_pre = lambda _graph: recording.clear()
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: bool(recording)


class _SkippedKernel(types.SimpleNamespace):
    """What `torch.cuda._compile_kernel` gives."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        assume("CUDA kernels that the program launches itself were skipped")
        values.forget(values.tensors_in(args, kwargs))

    def set_shared_memory_config(self, _nbytes: int) -> None:
        pass
