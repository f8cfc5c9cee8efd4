"""Writes small modules in Inductor's style, for tests that need one exact shape of code."""

import textwrap

import kernlint
from kernlint.model.source import SourceModule
from kernlint.parse.module import parse_module

H200 = (
    "DeviceProperties(type='cuda', index=0, multi_processor_count=132, cc=90, major=9, "
    "regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048, warp_size=32)"
)


def kernel_text(
    name, signature, body, heuristic="pointwise", hints="{'x': 1048576}", blocks="XBLOCK", device=H200
):
    parameters = ", ".join([*signature, *(f"{block}: tl.constexpr" for block in blocks.split())])
    return (
        f"@triton_heuristics.{heuristic}(\n    size_hints={hints},\n"
        f"    triton_meta={{'signature': {signature!r}, 'device': {device}, 'constants': {{}}}},\n"
        f"    inductor_meta={{'grid_type': 'Grid1D', 'kernel_name': '{name}'}},\n)\n"
        f"@triton.jit\ndef {name}({parameters}):\n{indented(body)}"
    )


def indented(text):
    return textwrap.indent(textwrap.dedent(text).strip("\n").rstrip(), "    ") + "\n"


def pointwise(name, body, elements=1 << 20, **pointers):
    """A one-dimensional kernel in which `x0` runs over every element."""
    start = f"""
        xnumel = {elements}
        xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:]
        xmask = xindex < xnumel
        x0 = xindex
    """
    signature = {**{pointer: f"*{dtype}" for pointer, dtype in pointers.items()}, "xnumel": "i32"}
    hints = repr({"x": 1 << (elements - 1).bit_length()})
    return kernel_text(name, signature, textwrap.dedent(start) + textwrap.dedent(body), hints=hints)


def copy(name, source="bf16", target="bf16", elements=1 << 20):
    body = "tl.store(out_ptr0 + (x0), tl.load(in_ptr0 + (x0), xmask).to(tl.float32), xmask)"
    return pointwise(name, body, elements, in_ptr0=source, out_ptr0=target)


def tensor(*shape, dtype="bfloat16", strides=None, make="rand_strided"):
    contiguous = [1]
    for size in reversed(shape[1:]):
        contiguous.insert(0, contiguous[0] * size)
    where = "device='cuda:0', dtype=" if make == "rand_strided" else ""
    return f"{make}({shape}, {strides or tuple(contiguous)}, {where}torch.{dtype})"


def empty(*shape, **layout):
    return tensor(*shape, make="empty_strided_cuda", **layout)


def module_text(call, inputs, kernels=(), functions="", phase="inference"):
    definitions = "".join(
        f"{name} = async_compile.triton('{name}', '''\n{text}''', device_str='cuda')\n\n"
        for text in kernels
        for name in [text.partition("\ndef ")[2].partition("(")[0]]
    )
    samples = "".join(f"    {name} = {value}\n" for name, value in inputs.items())
    return (
        f"# AOT ID: ['0_{phase}']\nasync_compile = AsyncCompile()\n\n{definitions}"
        f"async_compile.wait(globals())\n{textwrap.dedent(functions)}\n"
        f"def call(args):\n    {', '.join(inputs)}, = args\n    args.clear()\n{indented(call)}\n"
        f"def get_args():\n{samples}    return [{', '.join(inputs)}]\n"
    )


def parse(text):
    return parse_module(SourceModule(text, "dump.py", range(1, text.count("\n") + 2)))


def analyze_text(folder, text, **flags):
    path = folder / "output_code.py"
    path.write_text(text)
    return kernlint.analyze(path, **flags)
