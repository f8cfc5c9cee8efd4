"""Compile one kernel as Inductor would, for a card that need not be there, and read what it uses."""

from __future__ import annotations

import contextlib
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .module import IMPORTS, load_function
from .sass import count_instructions

_WARP_SIZE = 32
_WORD_BYTES = 4


def warm_up(cc: int) -> None:
    """Do once, before forking, what every compilation would repeat."""
    import triton.compiler.code_generator
    from triton.backends.compiler import GPUTarget

    exec(IMPORTS, {})
    _use_inductors_ptxas()
    # Hashing Triton's own files takes longer than compiling a small kernel. The function has moved.
    for module in (triton.runtime.cache, triton.compiler.compiler):
        with contextlib.suppress(AttributeError):
            module.triton_key()
    with contextlib.suppress(Exception):  # each job reports a missing tool for itself
        _cuobjdump()
        backend = triton.compiler.make_backend(GPUTarget("cuda", cc, _WARP_SIZE))
        backend.hash()
        backend.parse_options({}).hash()


def _use_inductors_ptxas() -> None:
    """Some torch wheels ship a ptxas that Inductor prefers to Triton's, and it spills differently."""
    with contextlib.suppress(ImportError):
        from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

        _set_triton_ptxas_path()


def compile_kernel(job: Mapping[str, Any], cc: int, folder: str | Path) -> Any:
    """Triton's CompiledKernel for a job made by `kernlint.inductor.compile_job.describe_job`."""
    import triton
    from triton.backends.compiler import GPUTarget

    source = _ast_source(load_function(job["source"], job["function"], folder), job)
    options = {name: _constant(value) for name, value in job["options"].items()}
    return triton.compile(source, target=GPUTarget("cuda", cc, _WARP_SIZE), options=options)


def read_resources(compiled: Any, folder: str | Path) -> dict[str, Any]:
    """The resources that the CUDA driver would report on loading the binary, and its instructions."""
    binary = Path(folder) / "kernel.cubin"
    binary.write_bytes(compiled.asm["cubin"])
    command = [_cuobjdump(), "-res-usage", str(binary)]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = subprocess.run([_cuobjdump(), "-sass", str(binary)], capture_output=True, text=True).stdout
    usage = re.search(rf"Function {re.escape(compiled.name)}:\s*REG:(\d+) STACK:(\d+)", listing)
    if usage is None:
        raise ValueError("cuobjdump listed no registers for the kernel")
    return {
        "registers": int(usage[1]),
        "spill_words": int(usage[2]) // _WORD_BYTES,
        "shared_bytes": compiled.metadata.shared,
        "instructions": count_instructions(code, compiled.asm.get("ptx", "")),
    }


def _cuobjdump() -> str:
    import triton

    if hasattr(triton, "knobs"):
        return str(triton.knobs.nvidia.cuobjdump.path)
    return str(Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump")


def _ast_source(function: Any, job: Mapping[str, Any]) -> Any:
    from triton.backends import compiler as backend
    from triton.compiler import ASTSource, compiler

    names = function.arg_names
    defaults = {param.name: param.default for param in function.params if param.has_default}
    given = {name: job["options"][name] for name in ("num_warps", "num_stages")} | defaults
    constants = {name: given[name] for name in names if name in given and name not in job["signature"]}
    constants |= {name: _constant(value) for name, value in job["constants"].items() if name in names}
    if missing := [name for name in names if name not in constants and name not in job["signature"]]:
        raise ValueError(f"the dump gives no type or value for {', '.join(missing)}")
    aligned = tuple(index for index, name in enumerate(names) if name in job["divisible_by_16"])
    types = {name: job["signature"][name] for name in names if name not in constants}

    if hasattr(compiler, "AttrsDescriptor") and not hasattr(backend, "AttrsDescriptor"):  # Triton 3.0, 3.1
        hints = compiler.AttrsDescriptor(divisible_by_16=aligned, equal_to_1=())
    elif hasattr(backend, "AttrsDescriptor"):  # Triton 3.2
        properties = {"tt.divisibility": aligned, "tt.equal_to": ()}
        hints = backend.AttrsDescriptor.from_dict({"arg_properties": properties, "cls": "AttrsDescriptor"})
    else:
        hints = {(index,): [["tt.divisibility", 16]] for index in aligned}
        types = {name: types.get(name, "constexpr") for name in names}
    return ASTSource(function, types, constants, hints)


def _constant(value: Any) -> Any:
    """JSON has no tuples and no types, and Triton takes no lists."""
    if isinstance(value, str) and re.fullmatch(r"tl\.[a-z]\w*", value):
        import triton.language

        return getattr(triton.language, value.removeprefix("tl."))
    return tuple(map(_constant, value)) if isinstance(value, list) else value
