"""`--compile` gives Triton what Inductor gives it, and counts the instructions that come back."""

import ast
import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from kernlint.inductor.compile_job import describe_job
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.config import LaunchConfig
from kernlint.probe.compile.module import module_text
from kernlint.probe.compile.sass import count_instructions
from kernlint.runtime.compile.batch import compile_configs
from tests.parse.test_syntax_of_releases import analysis_of
from tests.registers.support import kernel_from
from tests.support import torch_python

# Only Meta's fork of Triton has the first three, and only Intel's the last.
NOT_IN_THIS_TRITON = {"num_consumer_groups", "num_buffers_warp_spec", "ctas_per_cga", "generate_native_code"}


def first_job(name, **triton_meta):
    graph = analysis_of(name).graph
    kernel = graph.kernels[0]
    meta = {
        **kernel.options["triton_meta"],
        "configs": None,
        "launch_cooperative_grid": False,
        "launch_pdl": False,
    }
    kernel = replace(kernel, options={**kernel.options, "triton_meta": meta | triton_meta})
    return kernel, candidate_configs(kernel, graph.release)[0]


@pytest.mark.torch
def test_the_options_and_signature_are_inductors_own():
    switches = {
        "enable_fp_fusion": False,
        "launch_pdl": True,
        "launch_cooperative_grid": True,
        "disable_ftz": True,
    }
    jobs = [
        first_job("user_kernels_2.16"),
        first_job("host_tma_2.16"),
        first_job("cooperative_2.16", **switches, backend_options={"ptx_options": "-O2"}),
    ]
    cases = [
        {
            "triton_meta": kernel.options["triton_meta"],
            "inductor_meta": kernel.options["inductor_meta"],
            "config": {**c.blocks, **c.options, "num_warps": c.num_warps, "num_stages": c.num_stages},
        }
        for kernel, c in jobs
    ]
    command = [torch_python("2.16"), Path(__file__).with_name("ask_options.py")]
    asked = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True)
    assert asked.returncode == 0, asked.stderr
    ours = [describe_job(*job) for job in jobs]
    assert [{key: job[key] for key in ("options", "signature")} for job in ours] == json.loads(asked.stdout)

    # An option that none of these cases sets would go unnoticed, so list them all from the source.
    (source,) = (
        Path(command[0]).parents[1].glob("lib/*/site-packages/torch/_inductor/runtime/triton_heuristics.py")
    )
    nodes = ast.walk(ast.parse(source.read_text()))
    method = ast.unparse(
        next(node for node in nodes if getattr(node, "name", "") == "_create_compile_options")
    )
    named = {a or b for a, b in re.findall(r"'(\w+)': |options\['(\w+)'\] =", method)}
    assert named - NOT_IN_THIS_TRITON == {name for job in ours for name in job["options"]} - {"ptx_options"}


def summing(term):
    body = f"""
        total = tl.zeros([B], tl.float32)
        for start in tl.range(0, 1048576, B):
            total += {term}(tl.load(src + start + tl.arange(0, B)))
        tl.store(dst, tl.sum(total, 0))
    """
    return kernel_from("reduction", {"src": "*fp32", "dst": "*fp32", "B": "constexpr"}, body)


@pytest.fixture(scope="module")
def compiled():
    """The resources of each kernel by name, from one compiler process."""
    jobs = {term: (summing(term), LaunchConfig({"B": 128}, 4)) for term in ("", "tl_math.sin")}
    for name in ("user_kernels", "host_tma", "user_closure", "user_tensor_descriptor"):
        graph = analysis_of(f"{name}_2.16").graph
        kernels = (kernel for kernel in graph.kernels if kernel.kind != "pointwise")
        jobs |= {kernel.name: (kernel, candidate_configs(kernel, graph.release)[0]) for kernel in kernels}
    done = compile_configs(list(jobs.values()), 90, python=torch_python("2.16"))
    assert done.failures == {}
    return {name: done.resources[kernel.digest, config] for name, (kernel, config) in jobs.items()}


@pytest.mark.torch
def test_user_kernels_and_descriptors_compile(compiled):
    assert {"with_global_1", "with_import_2", "mine_0", "desc_copy_0"} < set(compiled)
    capped = compiled["capped_0"]
    assert (capped.registers, capped.spill_words) == (32, 176)
    assert capped.instructions.straight["local_store"] > 0 and capped.instructions.looped == {}


@pytest.mark.torch
def test_a_pass_is_counted_once_however_it_is_unrolled(compiled):
    plain, sine = (compiled[term].instructions.looped for term in ("", "tl_math.sin"))
    assert (plain["load"], plain["fp32"]) == (1, 1) and plain["branch"] < 1
    assert sine["load"] == 1 and 10 < sine["fp32"] < 30 and "local_store" not in sine


def test_instructions_are_counted_by_unit_on_the_usual_path():
    code = [
        "@P2 BRA 0xc0",  # to a failed assertion
        "LDG.E.128 R4, desc[UR4][R2.64]",  # the loop starts here
        "@P0 BRA 0x50",
        "MOV R8, 0x50",
        "CALL.REL.NOINC 0xb0",
        "MUFU.EX2 R4, R4",
        "STL [R1], R4",
        "@!P1 BRA 0x10",
        "REDG.E.ADD.F32 desc[UR4][R2.64], R4",
        "EXIT",
        "BRA 0xa0",
        "DFMA R4, R4, R6, R4",
        "CALL.ABS.NOINC R2",
    ]
    listing = "".join(f"    /*{16 * at:04x}*/    {text} ;  /* 0x0 */\n" for at, text in enumerate(code))
    assert count_instructions(listing, "") == {
        "straight": {"atomic": 1, "branch": 2},
        "looped": {"load": 1, "branch": 2, "special": 1, "local_store": 1},
    }
    assert count_instructions("", "") is None


def test_an_unrolled_loop_without_loads_is_told_by_its_length():
    code = [*["FADD R1, R1, R2"] * 7, "@P0 BRA 0x0", "EXIT"]
    listing = "".join(f"    /*{16 * at:04x}*/    {text} ;\n" for at, text in enumerate(code))
    ptx = "$L__BB0_1: // =>This Inner Loop Header: Depth=1\n\tadd.f32 %r1, %r1, %r2;\n\t@%p1 bra $L__BB0_1;\n"
    assert count_instructions(listing, ptx)["looped"] == {"fp32": 7 / 4, "branch": 1 / 4}


@pytest.mark.parametrize(
    ("statement", "kept"),
    [
        ("SCALE = tl.constexpr(2.0)", True),
        ("KIND = tl.float32", True),
        ("other = helper", True),
        ("from triton.language.extra.libdevice import rsqrt as root", True),
        ("import triton.language.extra.libdevice as device", True),
        ("SCALE = tl.constexpr(print())", False),
        ("other = print", False),
        ("tl = 3", False),
        ("import os as device", False),
        ("from triton.runtime import build as device", False),
    ],
)
def test_only_constants_and_tritons_language_come_with_a_kernel(statement, kept):
    assert (statement in module_text(f"def helper(): pass\n{statement}\n")) == kept
