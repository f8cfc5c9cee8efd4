"""These run in a Python that has kernlint, torch 2.11 and a Hopper card. `pytest -rP` shows their figures."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernlint.inductor.launch_configs import candidate_configs
from kernlint.model.config import LaunchConfig
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import pin, read_fix
from tests.support import analyzed, dump, dump_text, run_kernlint, truth

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
]
PROGRAMS = Path(__file__).parent / "programs"


def tuned(path, folder, *flags):
    result = run_kernlint("tune", path, "-o", folder / "fix.json", "--format", "json", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    kernels = json.loads(result.stdout)["kernels"]
    for kernel in kernels:
        print(kernel["name"], kernel["skipped"], kernel["note"])
        for config in kernel["configs"]:
            print("  ", *(value for name, value in config.items() if name not in ("samples_us", "evidence")))
    return kernels


def role(kernel, name):
    return next(config for config in kernel["configs"] if config[name])


def plain_and_fixed(name, folder, fix):
    """Run the program with and without `fix` at once, on one cache: were their keys equal, one would lose."""
    recorded = truth(name)
    command = [sys.executable, PROGRAMS / "timed_step.py", recorded["workload"], json.dumps(recorded["args"])]
    (folder / "fix.json").write_text(json.dumps(fix.to_document()))
    env = {
        **os.environ,
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }
    options = {"env": env, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen(command + extra, **options) for extra in ([], [folder / "fix.json"])]
    outputs = [process.communicate() for process in processes]
    for label, process, (output, errors) in zip(("plain", fix), processes, outputs, strict=True):
        assert process.returncode == 0 and "kernlint.apply" not in errors, errors
        print(label, output)
    return [json.loads(output) for output, _ in outputs]


def test_tune_cures_the_tall_rmsnorm_from_its_dump(tmp_path):
    (kernel,) = tuned(dump("tall_rmsnorm_8192"), tmp_path)
    default, chosen = role(kernel, "default"), role(kernel, "chosen")
    assert default["spill_words"] > 16 >= chosen["spill_words"]
    assert chosen["outputs_agree"] and chosen["time_us"] * 10 < default["time_us"]
    assert len(read_fix(tmp_path / "fix.json").kernels) == 1


def test_tune_leaves_no_flagged_kernel_of_the_decoder_spilling(tmp_path):
    kernels = tuned(dump("decoder_recurrent"), tmp_path)
    spilling = [kernel for kernel in kernels if role(kernel, "default")["spill_words"] > 16]
    assert spilling and all(role(kernel, "chosen")["spill_words"] <= 16 for kernel in spilling)


@pytest.mark.parametrize("name", ["hot_rows", "label_lookup.cured", "running_sum"])
def test_tune_builds_valid_inputs(name, tmp_path):
    for kernel in tuned(dump(name), tmp_path, "--kernel", "*", "--configs", "2", "--rounds", "3"):
        assert kernel["skipped"] is None and "out of range" not in (kernel["note"] or "")
        assert all(config["outputs_agree"] is not False and config["time_us"] for config in kernel["configs"])


def test_tune_recovers_from_indices_that_are_out_of_range(tmp_path):
    text = dump_text("label_lookup.cured")
    (tmp_path / "shifted.log").write_text(
        text.replace("tl.where(tmp3, tmp2, tmp0)", "tl.where(tmp3, tmp2, tmp0) * 4")
    )
    (kernel,) = tuned(tmp_path / "shifted.log", tmp_path, "--kernel", "*", "--configs", "2", "--rounds", "3")
    assert "all are 0" in kernel["note"] and all(config["outputs_agree"] for config in kernel["configs"])


def test_launch_configs_hold_with_workers_and_warm_caches_and_leave_no_trace(tmp_path):
    name, fix, wanted = "tall_rmsnorm_8192", Change(), {}
    for graph in analyzed(name).graphs:
        for kernel in graph.kernels:
            usual = candidate_configs(kernel, graph.release)[0]
            blocks = {"XBLOCK": 2} if kernel.kind != "pointwise" else {"XBLOCK": 2048}
            wanted[kernel.name] = LaunchConfig({**usual.blocks, **blocks}, usual.num_warps)
            fix |= pin(kernel, wanted[kernel.name])

    plain, first = plain_and_fixed(name, tmp_path, fix)
    plain_again, warm = plain_and_fixed(name, tmp_path, fix)
    assert [run["cache_hit"] for run in (plain, first, warm, plain_again)] == [False, False, True, True]
    assert first["workers"] and not first["touched_cuda"]
    assert warm["kernels"] == first["kernels"] and plain_again["kernels"] == plain["kernels"]
    for kernel, config in wanted.items():
        assert first["kernels"][kernel].items() >= config.blocks.items()
        assert plain["kernels"][kernel]["XBLOCK"] != config.blocks["XBLOCK"]


def test_the_read_limit_holds_with_warm_caches_and_leaves_no_trace(tmp_path):
    name, limit = "shared_norm_1024x4", Change(max_reads=10)
    _, first = plain_and_fixed(name, tmp_path, limit)
    plain, warm = plain_and_fixed(name, tmp_path, limit)
    assert [run["cache_hit"] for run in (first, plain, warm)] == [False, True, True]
    assert plain["kernels"].keys() == {kernel["name"] for kernel in truth(name)["kernels"]}
    assert warm["kernels"] == first["kernels"]
    assert first["kernels"].keys() == {kernel["name"] for kernel in truth(f"{name}.max_reads_10")["kernels"]}


@pytest.mark.parametrize(("word", "overwritten"), [("plain", "wrong"), ("guarded", "raises")])
def test_a_result_that_a_replay_overwrites_is_an_error(word, overwritten):
    report = json.loads(subprocess.check_output([sys.executable, PROGRAMS / "replayed.py", word]))
    assert report == {"kept": overwritten, "cloned": "right", "trained": "right", "accumulated": overwritten}
