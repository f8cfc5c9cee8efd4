import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.config import LaunchConfig
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.edit import FixError
from kernlint.probe.changes.launch_config import kernel_key, pin_config
from kernlint.probe.changes.scopes import in_scope
from kernlint.remedy.fixes import pin
from kernlint.remedy.script.literals import global_settings
from tests.support import ROOT, analyzed, torch_python

PROGRAMS = Path(__file__).parent / "programs"
TABLE = {"XBLOCK": 2, "num_warps": 8}
CONFIG = LaunchConfig({"XBLOCK": 2, "RSPLIT_SIZE": 128, "NUM_STAGES": 1}, 8)
KEY = "0123456789abcdef"
IMPORTS = """\
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
"""


def mix_order_kernels(report):
    return [kernel for graph in report.graphs for kernel in graph.kernels if kernel.kind == "mix_order"]


def tall_kernel(folder=""):
    return mix_order_kernels(analyzed(f"{folder}tall_rmsnorm_8192"))[0]


def test_a_key_follows_the_body_and_nothing_else():
    source = tall_kernel().source
    renumbered = source.replace("backward_0", "backward_17").replace("__file__", "'/another/cache.py'")
    assert kernel_key(source) == kernel_key(renumbered) == kernel_key(pin_config(source, TABLE))
    assert kernel_key(source) == kernel_key(
        mix_order_kernels(analyzed("tall_rmsnorm_8192.split_32"))[0].source
    )
    assert kernel_key(source) != kernel_key(source.replace("tmp8 - tmp15", "tmp8 + tmp15"))
    # One release writes kernels into strings, the other as functions.
    assert kernel_key(tall_kernel("torch_2.13/").source) == kernel_key(tall_kernel("torch_2.16/").source)


def test_pinning_again_replaces_the_config():
    source, other = tall_kernel().source, {"XBLOCK": 1, "num_warps": 4}
    assert pin_config(pin_config(source, other), TABLE) == pin_config(source, TABLE)


@pytest.mark.parametrize(
    ("old", "new", "config", "message"),
    [
        ("", "", {"XBLOCK": 256, "num_warps": 8}, "does not divide its split size"),
        ("", "", {"num_warps": 8}, "gives no XBLOCK"),
        ("'num_load'", "'tma_min_block_sizes': {'XBLOCK': 4}, 'num_load'", TABLE, "at least 4"),
        ("persistent_reduction", "cooperative_reduction", TABLE, "not a plain"),
    ],
)
def test_a_config_that_would_compute_something_else_is_refused(old, new, config, message):
    with pytest.raises(FixError, match=message):
        pin_config(tall_kernel().source.replace(old, new), config)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a fix file"),
        ({"fix_file": 3}, "takes the path"),
        ({"fix_file": "missing.json"}, "cannot read missing.json"),
        ({"stroe": "cos"}, "no edit called stroe"),
        ({"safeguards": "yes"}, "true or false"),
        ({"max_reads": -1}, "whole number"),
        ({"store": [3]}, "list of names"),
        ({"aten": "gather@model.py"}, "is not of the form"),
        ({"aten": ["gather; import os"]}, "is not of the form"),
        ({"rewrite": ["loss@"]}, "is not of the form NAME"),
        ({"rewrite": True}, "rewrite must be a list of names"),
        ({"rewrite": ["flash"]}, "no rewrite called flash; the rewrites are attention"),
        ({"options": {"freezing": "false"}}, "takes true or false"),
        ({"options": {"realize_reads_threshold": True}}, "takes a whole number"),
        ({"options": {"realize_reads_threshold": None}}, "takes a whole number"),
        ({"options": {"activation_memory_budget": 50}}, "from 0 to 1"),
        ({"options": {"another_setting": print}}, "cannot be written"),
        ({"launch_configs": {"triton_poi_0": TABLE}}, "not a kernel key"),
        ({"launch_configs": {KEY: {**TABLE, "XBLOCK": 3}}}, "power of two"),
        ({"launch_configs": {KEY: {**TABLE, "XBLOCK": 8192}}}, "from 1 to 4096"),
        ({"launch_configs": {KEY: {**TABLE, "RSPLIT_SIZE": 16}}}, "RSPLIT_SIZE"),
    ],
)
def test_a_malformed_fix_is_refused_before_torch_is_touched(arguments, message):
    with pytest.raises(kernlint.KernlintError, match=message):
        kernlint.apply(**arguments)


@pytest.mark.torch
@pytest.mark.parametrize(("release", "folder"), [("2.11", ""), ("2.16", "torch_2.16/")])
def test_a_fix_from_an_earlier_dump_changes_what_torch_generates(release, folder, tmp_path, monkeypatch):
    fix = pin(tall_kernel(folder), CONFIG) | Change(max_reads=10 if release == "2.11" else 0)
    (tmp_path / "fix.json").write_text(json.dumps(fix.to_document()))
    monkeypatch.setenv("FIX_FILE", str(tmp_path / "fix.json"))
    capture_without_gpu(f"{PROGRAMS / 'applied.py'}:build", "h200", tmp_path / "run", torch_python(release))

    report = kernlint.analyze(tmp_path / "run")
    tall, *shared = sorted(mix_order_kernels(report), key=lambda kernel: -kernel.constants["r0_numel"])
    assert tall.name == tall_kernel(folder).name
    assert candidate_configs(tall, report.graphs[0].release) == (CONFIG,)
    assert all(finding.kernel != tall.name for finding in report.findings if finding.reaches("warning"))
    recorded = f"{folder}shared_norm_1024x4.max_reads_{fix.apply_keywords['max_reads']}"
    assert {kernel_key(k.source) for k in shared} == {
        kernel_key(k.source) for k in mix_order_kernels(analyzed(recorded))
    }


@pytest.mark.torch
@pytest.mark.parametrize(("release", "folder", "knob"), [("2.11", "", None), ("2.16", "torch_2.13/", 7)])
def test_caches_and_internals_of_a_real_torch(release, folder, knob, tmp_path):
    (tmp_path / "kernel.py").write_text(IMPORTS + pin_config(tall_kernel(folder).source, TABLE))
    env = {**os.environ, "PYTHONPATH": str(ROOT), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    command = [torch_python(release), PROGRAMS / "internals.py", tmp_path / "kernel.py"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)

    assert report["future"] is None and "define_kernel" in report["changed"]
    assert "FX_COMPILE_MODE=subprocess" in report["out of process"]
    assert (report["safeguards"], report["warps"]) == (None, [8, 4]) and report["guarded"] != report[
        "limited"
    ]
    assert report["after refusals"] == report["plain"]
    assert len({report["plain"], report["pinned"], report["limited"]}) == 3
    assert report["pinned, in a thread"] == report["pinned"]
    assert report["hits"] == [False, True, False, True]
    assert report["knob"] == knob
    assert report["configs"] == [{**CONFIG.blocks, "num_warps": 8}] and not report["saves its choice"]


@pytest.mark.parametrize("flags", [[], ["-W", "error"]])
def test_a_torch_that_is_nothing_like_the_known_ones_does_not_stop_the_program(tmp_path, flags):
    (tmp_path / "torch.py").write_text("__version__ = '9.0'")
    program = "import kernlint; kernlint.apply(store='cos'); kernlint.apply(store='cos'); print('goes on')"
    result = subprocess.run(
        [sys.executable, *flags, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "goes on\n" and result.stderr.count("kernlint.apply changed nothing") == 1


@pytest.mark.parametrize(
    ("scope", "holds"),
    [
        ("model.py:42", True),
        ("net/model.py:42", True),
        ("train.py:7", True),
        ("model.py:4", False),
        ("del.py:42", False),
        ("layers.1", True),
        ("encoder", True),
        ("Block", True),
        ("layers.10", False),
        ("decoder.layers.1", False),
    ],
)
def test_a_scope_is_a_line_of_the_stack_or_a_module_around_the_op(scope, holds):
    trace = '  File "/a/train.py", line 7, in step\n    x\n  File "/a/net/model.py", line 42, in forward\n'
    modules = {
        "a": ("L['self'].encoder", "net.Encoder"),
        "b": ("L['self'].encoder._modules['layers']._modules['1']", type("Block", (), {})),
    }
    assert in_scope(scope, {"stack_trace": trace, "fwd_nn_module_stack": modules}) == holds


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_ops_and_settings_in_a_real_torch(release, tmp_path):
    """The program also holds every compiled result against the eager one."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    written = "\n".join(global_settings({"max_fusion_size": 5, "activation_memory_budget": 0.25}))
    command = [torch_python(release), PROGRAMS / "edits.py", written]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)

    plain, scoped = report["plain"], report["scoped"]
    assert plain["aten"] == [[], []] and not scoped["hit"]
    # Of the two embeddings, one is left to ATen. The backward computes the cosine again.
    assert scoped["aten"] == [["cos"], ["cos", "embedding_dense_backward"]]
    assert [name.split("@")[0] for name in sorted(scoped["lowered"])] == [
        "aten=cos",
        "aten=embedding_dense_backward",
        "store=silu",
    ]
    assert scoped["buffers"] >= plain["buffers"] + 2
    assert report["scoped again"] == scoped | {"hit": True, "lowered": {}}
    assert (report["plain again"], report["plain, with no cache"]) == (plain | {"hit": True}, plain)
    assert report["twins"] == [False, True]

    usual, changed = [64, 64, 1], [7, 7, 0.5]
    assert report["settings"] == [usual, changed, changed, [9, 9, 0.5], usual, usual]
    assert report["as fix writes them"] == [5, 5, 0.25]
    (no_such_op,), (changed_torch,) = report["no such op"], report["changed torch"]
    assert "no ATen op no_such_op" in no_such_op and "call_function" in changed_torch
    assert report["after warnings"] == 64
    assert "nothing that was compiled matched store=erf" in result.stderr
