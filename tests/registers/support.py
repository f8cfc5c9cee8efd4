"""Kernels for the register tests: recorded ones with their truth, and small ones written here."""

import functools
import textwrap

from kernlint.model.config import LaunchConfig
from kernlint.model.source import SourceModule
from kernlint.parse.module import parse_module
from tests.support import analyzed, truth


@functools.cache
def measured(name):
    """(kernel, config, the GPU's record) for each candidate of each kernel in a recorded dump."""
    kernels = [kernel for graph in analyzed(name).graphs for kernel in graph.kernels]
    names = [kernel.name for kernel in kernels]
    unique = {kernel.name: kernel for kernel in kernels if names.count(kernel.name) == 1}
    return [
        (unique[entry["name"]], LaunchConfig(each["blocks"], each["num_warps"], each["num_stages"]), each)
        for entry in truth(name)["kernels"]
        if entry["name"] in unique
        for each in entry["candidates"]
    ]


def kernel_from(heuristic, signature, body, device="cuda"):
    """`signature` maps each parameter to its Triton type. All but the constexprs are aligned."""
    parameters = [
        name + (": tl.constexpr" if kind == "constexpr" else "") for name, kind in signature.items()
    ]
    aligned = {
        (at,): [["tt.divisibility", 16]] for at, kind in enumerate(signature.values()) if kind != "constexpr"
    }
    text = (
        "import triton\n"
        f"@triton_heuristics.{heuristic}(\n"
        f"    triton_meta={{'signature': {signature}, 'device': DeviceProperties(type='{device}', cc=90), "
        f"'constants': {{}}, 'configs': [{aligned}]}},\n"
        ")\n"
        "@triton.jit\n"
        f"def example({', '.join(parameters)}):\n"
        + textwrap.indent(textwrap.dedent(body).strip() + "\n", "    ")
    )
    (kernel,) = parse_module(SourceModule(text, "example.py", range(1, text.count("\n") + 2))).kernels
    return kernel


def user_kernel(body, **options):
    return kernel_from(
        "user_autotune", {"src": "*fp32", "dst": "*fp32", "BLOCK": "constexpr"}, body, **options
    )


COPY = "at = tl.arange(0, BLOCK)\ntl.store(dst + at, tl.load(src + at))"
