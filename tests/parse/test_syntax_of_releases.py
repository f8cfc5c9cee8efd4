"""Dumps in fixtures/syntax: each holds something that only some torch release or program generates."""

import ast
import functools
import lzma
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernlint
from kernlint.analysis.resources import running
from kernlint.analysis.traffic import launch_values
from kernlint.inductor.grid import launch_grid
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.parse.kernel.intrinsics import FUNCTIONS
from tests.generated import copy, module_text, parse, tensor
from tests.support import ROOT, torch_python

SYNTAX = ROOT / "fixtures" / "syntax"
MIB = 1 << 20


def text_of(name):
    return lzma.decompress((SYNTAX / f"{name}.py.xz").read_bytes()).decode()


@functools.cache
def analysis_of(name):
    (analysis,) = kernlint.analyze(SYNTAX / f"{name}.py.xz").analyses
    return analysis


@pytest.mark.parametrize("name", sorted(path.name.removesuffix(".py.xz") for path in SYNTAX.iterdir()))
def test_it_is_read_whole(name):
    graph = analysis_of(name).graph
    assert graph.skipped == () and graph.complete
    assert all(kernel.kind == "cpp" or not kernel.opaque for kernel in graph.kernels)


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("norm_rope_tl_split_2.16", 2 * (65536 * 128 + 128 + 4 * 65536 * 64)),
        ("nested_reduction_2.16", 8192 * 4096 * (2 + 1) + 4096 * 2 + 8192 * 32 * 4),
        ("host_tma_2.16", 8192 * 4096 * 2 * 3 + 8192 * 4),
        ("four_axes_2.16", 32**4 * 2 * 3),
        ("literal_shape", 8 * MIB),
    ],
)
def test_its_bytes_are_counted(name, moved):
    analysis = analysis_of(name)
    assert analysis.kernel_times(analysis.graph.kernels[0])[0].bytes_moved == moved


def test_a_coarser_index_is_a_digit_of_its_axis():
    variable = analysis_of("nested_reduction_2.16").graph.kernels[0].variables["r0_4"]
    assert (variable.axis, variable.divisor, variable.extent) == ("r0_", 128, 32)


@pytest.mark.parametrize("name", ["cooperative_2.16", "norm_rope_tl_split_2.16", "nested_reduction_2.16"])
def test_a_second_block_is_spread_over_all_threads(name):
    analysis = analysis_of(name)
    assert running(analysis.configs(analysis.graph.kernels[0])).register_demand.value < 64


@pytest.mark.parametrize(
    ("name", "grid"),
    [("cooperative_2.16", (64, 1, 1)), ("user_kernels_2.16", (1024, 1, 1)), ("four_axes_2.16", (2, 2, 64))],
)
def test_its_grid_is_rebuilt(name, grid):
    graph = analysis_of(name).graph
    kernel = graph.kernels[0]
    config = candidate_configs(kernel, graph.release)[0]
    assert launch_grid(kernel, launch_values(kernel, graph.launches[0]), config) == grid


def test_a_descriptor_stands_for_its_tensor():
    analysis = analysis_of("user_tensor_descriptor_2.16")
    kernel = analysis.graph.kernel("desc_copy_0")
    ((index, launch),) = analysis.launches_of(kernel).items()
    names = {name: analysis.graph.buffers[tensor.buffer].name for name, tensor in launch.tensors.items()}
    assert names == {"a": "buf1", "b": "buf0"}
    assert analysis.dataflow.writes(index) == (launch.tensors["b"],)
    assert kernel.loads[0].shape == (64, 64) and kernel.loads[0].dtype == "bfloat16"
    assert kernel.load_count == 1


def test_a_users_helpers_and_constants_are_followed():
    (kernel,) = analysis_of("user_closure_2.16").graph.kernels
    assert {"mul", "erf", "tanh"} <= {op.opcode for op in kernel.ops}
    stored = kernel.ops[kernel.ops[kernel.stores[0].op].inputs[1]]
    assert (kernel.loops[0].stop, stored.opcode, stored.dtype) == (4, "tanh", "float32")


@pytest.mark.parametrize(
    ("helper", "opaque"),
    [
        ("(v, K=1):\n    if K == 0:\n        return v\n    else:\n        return v, v", None),
        ("(v, bias=None):\n    if bias is not None:\n        v += tl.load(bias)\n    return v, v", None),
        ("(v):\n    return twice_mine_0(v), twice_mine_0(v)", "it calls twice_mine_0"),
        ("(v):\n    if v:\n        return v, v\n    return v, v", "a run-time branch"),
    ],
)
def test_a_helper_is_inlined_if_the_text_tells_where_it_returns(helper, opaque):
    (kernel,) = parse(text_of("user_closure_2.16").replace("(v):\n    return v * 2, v", helper)).kernels
    assert kernel.opaque is opaque or opaque in kernel.opaque
    assert len(kernel.loads) == 1


def test_only_one_of_two_stacked_values_is_held_for_each_element():
    analysis = analysis_of("norm_rope_stack_2.16")  # it compiles to 96 registers
    assert not running(analysis.configs(analysis.graph.kernels[0])).spills


def test_a_register_cap_is_the_budget():
    analysis = analysis_of("user_kernels_2.16")
    (figures,) = analysis.configs(analysis.graph.kernel("capped_0"))
    assert (figures.register_budget, figures.spills) == (32, True)


def test_a_config_tuned_at_compile_time_is_the_only_candidate():
    table = "KERNEL_CONFIGS = {\n    'triton_poi_fused_sin_0': {'XBLOCK': 64, 'num_warps': 2},\n}\n"
    graph = parse(
        text_of("user_tensor_descriptor_2.16").replace("\n# kernel path", f"\n{table}# kernel path", 1)
    )
    (tuned,), others = (candidate_configs(graph.kernels[at], graph.release) for at in (0, 2))
    assert (tuned.blocks, tuned.num_warps) == ({"XBLOCK": 64}, 2) and len(others) == 2


def test_an_exported_cpp_kernel_has_its_parameters():
    kernel = analysis_of("cpp_windows").graph.kernel("cpp_fused_1")
    assert (kernel.kind, [(p.name, p.dtype) for p in kernel.parameters]) == ("cpp", [("out_ptr0", "float32")])


@pytest.mark.parametrize("name", ["cpp_windows", "host_tma_2.16", "old_as_strided"])
def test_a_formatter_changes_nothing(name):
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "-"]
    formatted = subprocess.run(
        command, input=text_of(name), capture_output=True, text=True, check=True
    ).stdout
    before, after = parse(text_of(name)), parse(formatted)
    assert (after.release, after.skipped, after.phase) == (before.release, (), before.phase)
    assert [(k.name, k.kind, len(k.ops)) for k in after.kernels] == [
        (k.name, k.kind, len(k.ops)) for k in before.kernels
    ]
    assert [launch.kernel for launch in after.launches] == [launch.kernel for launch in before.launches]


def test_double_quotes_are_dated_as_single_ones():
    assert parse(copy("k").replace("'", '"')).release == parse(copy("k")).release
    assert parse(copy("k")).release.oldest == (2, 7)


@pytest.mark.parametrize(
    ("name", "peak"), [("topk_peak", 8 * MIB + 8 * 4), ("fsdp_peak", 16 * MIB), ("old_as_strided", 8 * MIB)]
)
def test_its_peak_is_known(name, peak):
    assert analysis_of(name).memory.peak_bytes == peak


def test_a_custom_ops_result_stays_unknown():
    assert [buffer.bytes for buffer in analysis_of("custom_op_peak").graph.buffers][-1] is None


@pytest.mark.parametrize(
    ("call", "shape", "dtype"),
    [
        ("aten.topk.default(a, 3, 0)[1]", (3, 64), "int64"),
        ("aten.sort.stable(a, stable=True)[0]", (16, 64), "bfloat16"),
        ("aten.native_dropout(a, 0.1, True)[1]", (16, 64), "bool"),
        ("aten.kthvalue.default(a, 2, 1, True)[0]", (16, 1), "bfloat16"),
        ("aten.median.dim(a, 0)[0]", (64,), "bfloat16"),
        ("aten.median.default(a)", (), "bfloat16"),
        ("aten.mode.default(a)[1]", (16,), "int64"),
        ("aten.mm.default(a, b)", (16, 8), "bfloat16"),
        ("aten.cumsum.default(aten.mm.default(a, b), 0)", (16, 8), "bfloat16"),
        ("torch.ops._c10d_functional.all_gather_into_tensor.default(a, 4, '0')", (64, 64), "bfloat16"),
        ("torch.ops._c10d_functional.reduce_scatter_tensor.default(a, 'sum', 4, '0')", (4, 64), "bfloat16"),
        ("torch.ops._c10d_functional.all_to_all_single.default(a, [3, 4], [8, 8], '0')", (7, 64), "bfloat16"),
        (
            "torch.ops.higher_order.graphsafe_run_with_rng_state(aten.mm.default, a, b, rng_state=b)",
            (16, 8),
            "bfloat16",
        ),
        (
            "torch.ops.higher_order.run_and_save_rng_state(aten.native_dropout, a, 0.1)[1][1]",
            (16, 64),
            "bool",
        ),
        ("torch.ops.higher_order.run_with_rng_state(b, aten.rand_like.default, a)", (16, 64), "bfloat16"),
        ("aten.nonzero.default(a)", None, "int64"),
        ("torch.ops.mylib.topk.default(a, 3)", None, None),
    ],
)
def test_a_result_with_no_assertion_gets_the_shape_that_its_op_implies(call, shape, dtype):
    graph = parse(module_text(f"buf0 = {call}\nreturn (buf0, )", {"a": tensor(16, 64), "b": tensor(64, 8)}))
    buffer = graph.buffers[graph.outputs[0].buffer]
    assert (buffer.shape, buffer.dtype, buffer.bytes is None) == (shape, dtype, shape is None)


def test_reuse_tells_the_size_of_a_result():
    call = """
        buf0 = torch.ops.mylib.experts.default(a)
        buf1 = reinterpret_tensor(buf0, (4, 256), (256, 1), 0); del buf0  # reuse
        k.run(a, buf1, 1024, stream=stream0)
        return (buf1, )
    """
    graph = parse(module_text(call, {"a": tensor(1024)}, [copy("k", elements=1024)]))
    assert next(buffer.bytes for buffer in graph.buffers if buffer.name == "buf0") == 2048


def test_lost_code_is_marked_and_opaque_code_is_not():
    text = text_of("topk_peak")
    lost = [
        text[: text.index("    tmp9")],
        text[: text.index("def call")],
        text[: text.index("    return (buf2")],
        text.replace("tmp9 = tmp0 +", "tmp9 = = "),
        text.replace("buf2 = buf1[0]", "buf2 = = buf1"),
        text.replace("triton_poi_fused_0.run", "another_kernel.run"),
    ]
    assert all({skipped.loss for skipped in parse(each).skipped} == {"code"} for each in lost)
    assert [skipped.loss for skipped in parse(text.replace("tmp0 + tmp0", "tl.novel(tmp0)")).skipped] == [
        None
    ]


# These set up a module or head a loop.
NOT_IN_BODIES = {"set_driver_to_cpu", "set_driver_to_gpu", "range", "static_range"}
ONLY_FOR_OTHER_HELPERS = {"pack_value_flag", "unpack_value", "unpack_flag"}


def strings_in(path):
    if path.suffix == ".jinja":
        return [path.read_text()]
    constants = (
        node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
    )
    return [value for value in constants if isinstance(value, str)]


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_every_function_that_inductor_can_call_is_known(release):
    (inductor,) = Path(torch_python(release)).parents[1].glob("lib/*/site-packages/torch/_inductor")
    helpers = {
        node.name
        for node in ast.parse((inductor / "runtime" / "triton_helpers.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_"
        if {"triton.jit", "triton_builtin"} & set(map(ast.unparse, node.decorator_list))
    }
    writers = [
        *inductor.glob("codegen/triton*.py"),
        *inductor.rglob("*.jinja"),
        inductor / "select_algorithm.py",
    ]
    call = re.compile(r"\b(?:tl|triton_helpers|triton\.language)(?:\.extra\.cuda)?\.(\w+)\(")
    called = {name for path in writers for text in strings_in(path) for name in call.findall(text)}
    assert {"welford", "max2"} <= helpers and {"load", "dot", "randint64"} <= called
    assert (helpers | called) - set(FUNCTIONS) - NOT_IN_BODIES - ONLY_FOR_OTHER_HELPERS == set()
