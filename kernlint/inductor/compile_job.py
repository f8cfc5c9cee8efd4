"""A kernel and a launch config as the plain data that `probe.compile.kernel` takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernlint.inductor.decorator import by_name, host_descriptors
from kernlint.inductor.metadata import inductor_meta, table, triton_meta
from kernlint.model.config import LaunchConfig
from kernlint.model.expr import evaluate
from kernlint.model.kernel import Kernel

# Inductor passes these from `triton_meta` to Triton unchanged.
_FORWARDED_OPTIONS = ("enable_fp_fusion", "launch_cooperative_grid", "launch_pdl")


def why_not_compilable(kernel: Kernel) -> str | None:
    if kernel.kind == "cpp":
        return "it is C++, not Triton"
    if kernel.device is not None and kernel.device.type != "cuda":
        return f"it is for {kernel.device.type}, and only NVIDIA cards can be compiled for"
    if not isinstance(triton_meta(kernel).get("signature"), Mapping):
        return "the dump does not give its argument types"
    return None


def describe_job(kernel: Kernel, config: LaunchConfig) -> dict[str, Any]:
    """What `CachingAutotuner._precompile_config` would hand to Triton."""
    meta, names = triton_meta(kernel), [parameter.name for parameter in kernel.parameters]
    options = {
        "num_warps": config.num_warps,
        "num_stages": config.num_stages,
        "debug": bool(inductor_meta(kernel).get("assert_indirect_indexing", True)),
        "sanitize_overflow": False,
        **{name: bool(meta[name]) for name in _FORWARDED_OPTIONS if name in meta},
        **config.options,
    }
    if meta.get("disable_ftz"):
        options["enable_reflect_ftz"] = False
    options |= {name: value for name, value in table(meta.get("backend_options")).items() if _is_json(value)}
    given = by_name(names, meta.get("constants")).items()
    constants = {name: value for name, value in given if _is_json(value)} | {**config.blocks}
    signature = {name: str(text) for name, text in by_name(names, meta.get("signature")).items()}
    for name, block in host_descriptors(inductor_meta(kernel)).items():
        sizes = [evaluate(size, constants) for size in block]
        if signature.get(name, "").startswith("*") and all(sizes):
            signature[name] = f"tensordesc<{signature[name][1:]}{sizes}>"
    return {
        "source": kernel.source,
        "function": kernel.function,
        "signature": signature,
        "constants": constants,
        "divisible_by_16": [parameter.name for parameter in kernel.parameters if parameter.divisible_by_16],
        "options": options,
    }


def _is_json(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, (bool, int, float, str))
