"""A generated module to a `Graph`."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from kernlint.inductor.metadata import as_defined, table
from kernlint.inductor.releases import date_release
from kernlint.model.device import Device
from kernlint.model.graph import Graph, Phase
from kernlint.model.kernel import GENERATED_KINDS, Kernel
from kernlint.model.source import Skipped, SourceModule
from kernlint.parse.kernel.definition import kernel_digest, parse_kernel
from kernlint.parse.outline import Outline, origins, outline
from kernlint.parse.syntax import Syntax
from kernlint.parse.tree import plain
from kernlint.parse.wrapper.replay import WrapperReplay

_AOT_ID = re.compile(r"^# AOT ID: \['(\d+)_(forward|backward|inference)'", re.M)
_KERNEL_NAME = re.compile(r"""['"]kernel_name['"]: ['"](\w+)""")
_KERNEL_PATH = re.compile(r"\n# kernel path: (.+)")
_FUNCTION_NAME = re.compile(r"^def (\w+)\(", re.M)
_CPP_WRAPPER = re.compile(r"cpp_wrapper_src|CppWrapperCodeCache|AOTInductorModel")
_PHASES: dict[str, Phase] = {"forward": "forward", "backward": "backward", "inference": "inference"}

# A kernel with no name or place, or the reason why it cannot be read; by digest.
KernelMemo = dict[str, Kernel | str]


def parse_module(module: SourceModule, syntax: Syntax | None = None, memo: KernelMemo | None = None) -> Graph:
    """Never raises on bad text: what cannot be read is in `Graph.skipped`."""
    syntax, memo = syntax or Syntax(), {} if memo is None else memo
    parts = outline(module.text)
    kernels, skipped = _kernels(module, parts, syntax, memo)
    aot = _AOT_ID.search(module.text)
    graph = Graph(
        id="g1",
        location=module.location(0),
        release=date_release(module.text, module.run.torch_version if module.run else None),
        device=None,
        kernels=tuple(kernels),
        partitions=len(parts.partitions),
        compile_id=module.compile_id,
        aot_id=aot and aot[1],
        phase=_PHASES[aot[2]] if aot else None,
        ranks=module.ranks,
        run=module.run,
        cache_path=path[1] if (path := _KERNEL_PATH.search(module.text)) else None,
    )
    if _CPP_WRAPPER.search(module.text):
        read = "only its Triton kernels were read" if kernels else "it was not read"
        reason = f"the wrapper is C++, so {read}: buffers, launches and memory are unknown"
        skipped.append(Skipped(graph.location, reason))
    elif "call" in parts.functions and _is_wrapper(module.text):
        named = {kernel.name: kernel for kernel in kernels}
        replay = WrapperReplay(parts, named, syntax, module)
        try:
            graph = replace(graph, has_wrapper=True, **replay.run())
            others = {
                size: replace(graph, run=None, **WrapperReplay(parts, named, syntax, module, inputs).run())
                for size, inputs in (module.run.other_inputs if module.run else {}).items()
            }
            graph = replace(graph, at_other_sizes=others)
        except RecursionError:
            skipped.append(Skipped(graph.location, "the wrapper nests too deeply to be read", "code"))
        skipped += replay.skipped
    elif "AsyncCompile()" in module.text:
        reason = "the wrapper's call() is missing, so buffers, launches and memory are unknown"
        skipped.append(Skipped(graph.location, reason, "code"))
    return replace(
        graph,
        device=_device(graph),
        phase=graph.phase or _phase(graph),
        skipped=tuple(dict.fromkeys(skipped)),
    )


def _is_wrapper(text: str) -> bool:
    """A kernel file written with `benchmark_kernel` has a call() of its own."""
    return "def benchmark_all_configs(" not in text or "async_compile" in text


def _kernels(
    module: SourceModule, parts: Outline, syntax: Syntax, memo: KernelMemo
) -> tuple[list[Kernel], list[Skipped]]:
    kernels, skipped = [], []
    tuned = table(next((plain(statement.value) for statement in syntax.parse(parts.tuned_configs)), None))
    for text in parts.kernels:
        source, location = text.source, module.location(text.line)
        stated = next(iter(_KERNEL_NAME.findall(source)), None)
        function = (_FUNCTION_NAME.findall(source) or ["(unnamed)"])[-1]
        name = text.name or stated or function
        key = kernel_digest(source)
        if text.problem is None and key not in memo:
            memo[key] = parse_kernel(source, text.language, syntax)
        shared = text.problem or memo[key]
        if isinstance(shared, str):
            skipped.append(Skipped(location, f"kernel {name} was not analysed: {shared}", "code"))
            continue
        if shared.opaque and shared.kind in GENERATED_KINDS:
            reason = f"the registers and traffic of kernel {name} were not estimated: {shared.opaque}"
            skipped.append(Skipped(location, reason))
        nodes, ops = origins(text.comments)
        kernels.append(
            replace(
                as_defined(shared, stated, tuned.get(name)),
                name=name,
                location=location,
                source=source,
                lines=tuple(module.location(line).line for line in text.module_lines),
                function=shared.function and function,
                source_ops=ops,
                source_nodes=nodes,
                has_int32_nodes="torch.int32" in text.comments or '"i32[' in text.comments,
            )
        )
    return kernels, skipped


def _device(graph: Graph) -> Device | None:
    """The accelerator, if the graph uses one at all."""
    devices = [kernel.device for kernel in graph.kernels if kernel.device]
    devices += (Device(kind) for kind, _ in Counter(b.device for b in graph.buffers).most_common() if kind)
    return next((device for device in devices if device.type != "cpu"), next(iter(devices), None))


def _phase(graph: Graph) -> Phase | None:
    """Before torch 2.4 only the names of the inputs tell."""
    for prefix, phase in (("tangents_", "backward"), ("primals_", "forward"), ("arg", "inference")):
        if any(name.startswith(prefix) for name in graph.inputs):
            return _PHASES[phase]
    return None
