import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from kernlint.cli import main
from kernlint.experiment.tune import session as tune
from kernlint.experiment.tune.inputs import describe_arguments, grid, largest_launch
from kernlint.experiment.tune.results import clear_winner, inductors_choice, read_timing
from kernlint.model.config import LaunchConfig
from kernlint.remedy.fixes import read_fix
from tests.support import analyzed, dump, dump_text, run_kernlint, torch_python

TALL = dump("tall_rmsnorm_8192")


def indirect_kernel(report):
    places = ((graph, kernel) for graph in report.graphs for kernel in graph.kernels)
    return next((graph, kernel) for graph, kernel in places if any(a.indirect for a in kernel.accesses))


def index_bounds(report):
    graph, kernel = indirect_kernel(report)
    pools = describe_arguments(graph, kernel, largest_launch(graph, kernel))["pools"]
    return [pool["below"] for pool in pools.values() if pool["indices"]]


def trial(time, spilled=0, agrees=True, jitter=0.001):
    times = tuple(time * (1 + jitter * step) for step in range(-3, 4))
    row = {"registers": 64, "spill_words": spilled, "times_us": times, "error": 0.0 if agrees else 1.0}
    return read_timing(LaunchConfig({"XBLOCK": int(time)}, 4), row, None if agrees is None else 0.01)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Stands in for the child process: `gpu.answer(kernel's request)` gives that kernel's result."""

    class Gpu:
        requests = []

        @staticmethod
        def answer(kernel):
            times = (
                1000 * job["constants"]["XBLOCK"] + job["options"]["num_warps"] for job in kernel["jobs"]
            )
            rows = [{"registers": 64, "spill_words": 0, "error": 0, "times_us": [time] * 5} for time in times]
            return {"configs": rows, "tolerance": 0.01, "compared": True}

    def run_probe(_module, request, **_):
        Gpu.requests.append(json.loads(json.dumps(request)))
        results = [Gpu.answer(kernel) for kernel in request["kernels"]]
        return {"gpu": "A card", "interpreted": False, "torch": "2.11.0", "kernels": results}

    monkeypatch.setattr(tune, "run_probe", run_probe)
    monkeypatch.chdir(tmp_path)
    return Gpu


def run_tune(*args):
    return CliRunner().invoke(main, ["tune", *map(str, args)], catch_exceptions=False)


@pytest.mark.parametrize(("name", "rows"), [("hot_rows", 16), ("label_lookup.cured", 50304)])
def test_indices_are_bounded_by_the_assertion_or_else_by_the_size(name, rows, tmp_path):
    assert index_bounds(analyzed(name)) == [rows]
    lines = dump_text(name).splitlines(keepends=True)
    (tmp_path / "unchecked.log").write_text("".join(line for line in lines if "device_assert" not in line))
    assert index_bounds(kernlint.analyze(tmp_path / "unchecked.log")) == [rows]


def test_a_grid_that_is_too_tall_spills_into_z():
    graph, kernel = indirect_kernel(analyzed("hot_rows"))
    launch = largest_launch(graph, kernel)
    assert grid(kernel, launch, LaunchConfig({"XBLOCK": 64, "YBLOCK": 16}, 4)) == (4, 12500, 1)
    assert grid(kernel, launch, LaunchConfig({"XBLOCK": 256, "YBLOCK": 1}, 4)) == (1, 50000, 4)


def test_inductor_runs_its_fastest_config_that_does_not_spill_or_else_its_first():
    slow, fast, spilling = trial(90), trial(70), trial(50, 99)
    assert inductors_choice([spilling, slow, fast]) is fast
    assert inductors_choice([trial(90, 99), spilling]).config == slow.config


def test_only_a_clear_gain_with_equal_outputs_wins():
    default = trial(1000)
    assert clear_winner([default, trial(990)], default) is None
    assert clear_winner([default, trial(900, jitter=0.1)], default) is None
    assert clear_winner([default, trial(10, agrees=False), trial(20, agrees=None)], default) is None
    assert clear_winner([default, trial(500, 99), trial(505), trial(800)], default) == trial(505)


def test_the_winner_is_written_for_apply_and_fix(gpu):
    result = run_tune(TALL)
    assert result.exit_code == 0 and "chosen" in result.stdout
    assert [edit.value for edit in read_fix("kernlint-fix.json")] == [{"XBLOCK": 1, "num_warps": 4}]
    (kernel,) = gpu.requests[0]["kernels"]
    assert kernel["pools"][kernel["pointers"]["ws_ptr"]["pool"]]["length"] == 1088 * 8192
    assert {tuple(job["grid"]) for job in kernel["jobs"]} == {(1088, 1, 1)}
    assert {job["constants"]["RSPLIT_SIZE"] for job in kernel["jobs"]} == {128}


def test_outputs_too_noisy_to_compare_choose_nothing(gpu):
    usual = gpu.answer
    gpu.answer = lambda kernel: {**usual(kernel), "tolerance": 1.2}
    result = run_tune(TALL)
    assert "no outputs that could be compared" in result.stdout
    assert not read_fix("kernlint-fix.json")


def test_a_config_that_faults_is_a_row_and_the_rest_are_tried_again(gpu):
    usual = gpu.answer
    gpu.answer = lambda k: (
        usual(k) if len(gpu.requests) > 1 else {"configs": [{}, {}], "fault": "illegal access"}
    )
    (kernel,) = json.loads(run_tune(TALL, "--configs", 3, "--format", "json").stdout)["kernels"]
    assert [config["failure"] for config in kernel["configs"]] == [None, None, None, "illegal access"]


def test_a_default_that_faults_is_tried_with_indices_of_zero_and_then_given_up(gpu):
    gpu.answer = lambda kernel: {"configs": [{}], "fault": "device-side assert"}
    result = run_tune(dump("label_lookup.cured"), "--kernel", "*index*")
    assert [request["kernels"][0]["zero_indices"] for request in gpu.requests] == [False, True]
    assert result.exit_code == 2 and "device-side assert" in result.stdout
    assert not os.path.exists("kernlint-fix.json")


def test_nothing_runs_for_a_healthy_dump_a_wrong_name_or_a_file_in_the_way(gpu):
    assert "No kernel is flagged" in run_tune(dump("rmsnorm_2048")).stdout
    assert "no kernel is called x" in run_tune(TALL, "--kernel", "x").stderr
    Path("train.py").write_text("mine")
    assert run_tune(TALL, "-o", "train.py").exit_code == run_tune(TALL, "-o", "no/fix.json").exit_code == 2
    assert gpu.requests == [] and Path("train.py").read_text() == "mine"


@pytest.mark.torch
def test_without_a_gpu_it_says_so(tmp_path):
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    result = run_kernlint("tune", TALL, "--python", torch_python(), cwd=tmp_path, env=env)
    assert result.returncode == 2 and "needs an NVIDIA GPU" in result.stderr


@pytest.mark.torch
def test_the_interpreter_runs_every_sort_of_kernel_and_a_wrong_config_is_caught(tmp_path):
    python = torch_python("2.16")  # earlier interpreters cannot run a loop under NumPy 2.4
    capture_without_gpu(
        f"{Path(__file__).parent}/programs/small_kernels.py:build", "h200", tmp_path / "run", python
    )
    for module in (tmp_path / "run").rglob("*.py"):
        module.write_text(module.read_text().replace("tl_math.log(tmp0)", "tl.log(tmp0) + XBLOCK"))
    names = ("*backward*", "*sum*", "*index*", "*copy*", "*log*")
    flags = [
        "--configs",
        "2",
        "--format",
        "json",
        "--python",
        python,
        *(f"--kernel={name}" for name in names),
    ]
    result = run_kernlint("tune", "run", *flags, cwd=tmp_path, env={**os.environ, "TRITON_INTERPRET": "1"})
    assert result.returncode == 0, result.stdout + result.stderr

    kernels = json.loads(result.stdout)["kernels"]
    assert len(kernels) == len(names)
    for kernel in kernels:
        assert len(kernel["configs"]) > 2, kernel
        for config in kernel["configs"]:
            same = "log" not in kernel["name"] or config["blocks"] == kernel["configs"][0]["blocks"]
            assert config["outputs_agree"] is same and config["time_us"] is None
    assert not (tmp_path / "kernlint-fix.json").exists()
