"""Capturing real programs: on Inductor's CPU back end, and on a GPU where there is one."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

import kernlint
from kernlint.runtime.child import run_command
from tests.capture.helpers import PROGRAMS, copy_program, marked, user_lines
from tests.support import run_kernlint, torch_python

# The unit, the last step of twelve rounds, and calls a step of each graph. A unit that shows only when
# the next round begins has eleven.
LOOPS = {
    "optimizer": (["optimizer"], 12, [6, 6]),
    "two_optimizers": (["optimizer"], 12, [6, 6]),
    "idle_optimizer": (["optimizer"], 12, [6, 6]),
    "wrapped_optimizer": (["optimizer"], 12, [6, 6]),
    "compiled_optimizer": (["update"], 11, [6, 6]),
    "warm_up_and_evaluation_first": (["optimizer"], 12, [6, 6]),
    "custom_optimizer": (["update"], 11, [6, 6]),
    "no_optimizer": (["backward"], 12, [3, 3]),
    "functional_gradients": (["backward"], 12, [3, 3]),
    "inference": (["call"], 11, [3]),
    "inference_block_by_block": (["call"], 11, [3]),
    "training_replay": (["optimizer", "replay"], 11, [6, 6]),
    "every_fourth_backward": (["backward:4"], 6, [12, 12]),
    "named_function": (["loops.py:accumulate"], 11, [6, 6]),
    "named_function_without_graphs": (["descend"], 12, [6, 6]),
}


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_steps_are_found_in_every_kind_of_loop(release):
    with open("output", "w") as output:
        assert (
            run_command(
                [torch_python(release), str(PROGRAMS / "loops.py")], sandbox=None, stdout=output
            ).status
            == 0
        )
    result = json.loads(Path("output").read_text())
    assert {name: tuple(found.values()) for name, found in result["loops"].items()} == LOOPS
    assert result["faults"] == []
    assert [path for path in result["traced"] if "/probe/" in path] == []


@pytest.mark.torch
def test_two_ranks_under_a_shell_script_stop_together():
    program = copy_program("two_ranks.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("train.sh").write_text(
        "trap 'touch saved' EXIT\n"
        "export PYTHONPATH=.\n"
        f"python -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} "
        f"{program}\n"
    )
    done = run_kernlint(
        "capture", "-o", "run", "--steps", 3, "--python", torch_python(), "--", "sh", "train.sh"
    )
    assert done.returncode == 0, done.stderr
    assert "stopped after 3 steps; a step is one optimizer step" in done.stderr
    assert all(f"rank {rank} begins step 3" in done.stdout for rank in (0, 1))
    assert "step 4" not in done.stdout
    assert not Path("saved").exists()
    graphs = kernlint.analyze("run").graphs
    assert [(graph.phase, graph.ranks) for graph in graphs] == [("forward", (0, 1)), ("backward", (0, 1))]
    for graph in graphs:
        assert graph.run.calls_per_step == 6  # three blocks, two micro-batches
        assert str(graph.run.compile_site) == marked(program, "site")
        assert user_lines(graph.run) == {marked(program, "matmul")}


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_cache_hits_are_kept_with_the_lines_of_the_edited_file(release):
    program = copy_program("cached.py")
    for ending, status, hits in (("killed", 137, 0), ("exits", 7, 1)):
        done = run_kernlint("capture", "-o", "run", "--", torch_python(release), program, ending)
        assert done.returncode == status, done.stderr
        assert (int(done.stdout.split()[-1]) > 0) == hits
        assert "probe fault" not in done.stderr
        forward, backward, standalone = kernlint.analyze("run").graphs
        for module in (forward, backward):
            run = module.run
            assert run.torch_version.startswith(release) and run.triton_version
            assert (module.compile_id, run.calls_per_step, run.matmul_precision) == ("0/0", 1, "high")
            assert run.settings["realize_reads_threshold"] == 7
            assert str(run.compile_site) == marked(program, "site")
            assert user_lines(run) == {marked(program, "matmul"), marked(program, "sine")}
        assert [str(lines[0]) for lines in forward.run.user_lines.values()] == [marked(program, "sine")]
        assert str(standalone.run.compile_site) == marked(program, "standalone")
        assert standalone.run.settings["realize_reads_threshold"] != 7
        program.write_text("\n\n\n" + program.read_text())


@pytest.mark.torch
def test_a_function_runs_on_real_tensors_in_the_sandbox():
    Path("model.py").write_text(
        "import torch\n"
        "def build():\n"
        "    open('log.txt', 'w').close()\n"
        "    sine = torch.compile(torch.sin)\n"
        "    return lambda: print('sum', sine(torch.zeros(4)).sum().item())\n"
    )
    done = run_kernlint("capture", "-o", "run", "--steps", 3, "--python", torch_python(), "model.py:build")
    assert (done.returncode, done.stdout) == (0, "sum 0.0\n" * 3), done.stderr
    assert "were not written: log.txt" in done.stderr and not Path("log.txt").exists()
    [graph] = kernlint.analyze("run").graphs
    assert (graph.run.calls_per_step, graph.run.without_gpu) == (1, False)


@pytest.mark.torch
def test_the_context_manager_and_the_fixture():
    copy_program("uses_fixture.py")
    copy_program("targets.py")
    # As if kernlint and pytest were installed beside torch.
    ours = [path for path in sys.path if path.endswith("-packages")]
    start = f"import site, sys; [*map(site.addsitedir, {ours})]; import pytest; sys.exit(pytest.main())"
    with open("output", "w") as output:
        run_command(
            [torch_python(), "-c", start, "-rA", "uses_fixture.py"],
            sandbox=None,
            stdout=output,
            stderr=output,
        )
    text = Path("output").read_text()
    outcomes = [
        line.split(" - ")[0] for line in text.splitlines() if line.startswith(("PASS", "FAIL", "ERROR"))
    ]
    assert outcomes == [
        "PASSED uses_fixture.py::test_context_manager",
        "PASSED uses_fixture.py::test_clean",
        "FAILED uses_fixture.py::test_with_a_finding",
        "FAILED uses_fixture.py::test_compiles_nothing",
    ], text
    assert "[mix-order-overfusion]" in text and marked("targets.py", "tall") in text
    assert "nothing was captured" in text


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize(("words", "step"), [([], "optimizer step"), (["own"], "replay")])
def test_chosen_configs_and_cuda_graphs_on_a_gpu(words, step):
    python = torch_python() if "KERNLINT_TEST_ENVS" in os.environ else sys.executable
    done = run_kernlint("capture", "-o", "run", "--steps", 6, "--", python, PROGRAMS / "on_gpu.py", *words)
    assert done.returncode == 0 and "probe fault" not in done.stderr, done.stderr
    graphs = kernlint.analyze("run").graphs
    assert len(graphs) == 2
    for graph in graphs:
        assert graph.run.gpu_name and step in graph.run.step and graph.run.calls_per_step == 1
        assert set(graph.run.chosen) == {kernel.name for kernel in graph.kernels}
        assert all(
            chosen.resources.registers and chosen.resources.spill_words is not None
            for chosen in graph.run.chosen.values()
        )
