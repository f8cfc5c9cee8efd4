"""One training script, captured with no GPU, and all that its whole step shows."""

import os
import shutil
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from tests.capture.helpers import marked
from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch
MIB, GIB = 1 << 20, 1 << 30
WEIGHT, ACTIVATION, LAYERS = 4 * MIB, 16 * MIB, 3


@pytest.fixture(scope="module", params=["2.11", "2.16"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    shutil.copy(Path(__file__).parent / "programs" / "training.py", folder)
    # As `pip install --target site` leaves it.
    for name, text in {
        "layers/__init__.py": "def wave(x):\n    return x.sin() * x\n",
        "layers-1.0.dist-info/RECORD": "layers/__init__.py,,\n",
    }.items():
        (folder / "site" / name).parent.mkdir(parents=True)
        (folder / "site" / name).write_text(text)
    env = {**os.environ, "PYTHONPATH": str(folder / "site")}
    python = torch_python(request.param)
    assert (
        capture_without_gpu([python, "training.py"], "h100", folder / "run", python, folder, env=env).faults
        == ()
    )
    return folder


@pytest.fixture(scope="module")
def report(folder):
    report = kernlint.analyze(folder / "run")
    assert report.complete
    return report


@pytest.fixture
def line(folder):
    return lambda comment: marked(folder / "training.py", comment)


def find(part, *path):
    return find(next(child for child in part.children if child.name == path[0]), *path[1:]) if path else part


def test_each_incident_is_reported_at_its_line(report, line):
    found = {(f.rule, str(f.occurrences[0].user_line)): f for f in report.findings if not f.graph}
    limit = next(place for rule, place in found if rule == "recompile-limit")
    assert set(found) == {
        ("graph-break", line("break")),
        ("graph-break", line("loop")),
        ("cudagraph-skip", line("mutation")),
        ("cudagraph-rerecord", line("growing")),
        ("recompile-limit", line("limit")),
        ("eager-work", line("loss")),
        ("unfused-optimizer", line("update")),
    }
    assert "size mismatch" in found["recompile-limit", limit].data["reason"]
    plain, loop = found["graph-break", line("break")].data, found["graph-break", line("loop")].data
    assert (plain["extra_calls"], plain["unfused_bytes"], plain["eager_functions"]) == (1, ACTIVATION, [])
    assert (loop["eager_ops"], loop["eager_functions"]) == (4, ["looping"])


def test_memory_counts_every_layer_and_all_that_is_outside_the_graphs(report, line):
    memory = report.program.whole_step.memory
    assert memory.complete and line("loss") in memory.peak_in
    assert memory.at_peak["weights"] == LAYERS * WEIGHT
    assert memory.at_peak["optimizer state"] == 2 * LAYERS * WEIGHT
    assert memory.at_peak["saved activations"] == 2 * LAYERS * ACTIVATION
    assert memory.at_peak["other tensors"] // MIB == (30 * GIB + 2 * ACTIVATION) // MIB
    assert max(moment.bytes["gradients"] for moment in memory.series) == LAYERS * WEIGHT + ACTIVATION
    assert max(sum(moment.bytes.values()) for moment in memory.series) == memory.peak_bytes
    holders = {str(holder): holder.count for holder in memory.holders}
    assert holders["exp_avg of Net.blocks.*.project.weight"] == LAYERS
    assert holders[f"mm in Net.blocks.*.project ({Path(line('project')).name})"] == LAYERS


def test_a_smaller_card_is_out_of_memory(folder, report, line):
    assert "out-of-memory" not in [finding.rule for finding in report.findings]
    [finding] = kernlint.analyze(folder / "run", gpu="l4", select=["out-of-memory"]).findings
    assert finding.severity == "error" and str(finding.occurrences[0].user_line) == line("ballast")
    assert finding.cost.memory_bytes == finding.data["needed_bytes"] - finding.data["card_bytes"] > 5 * GIB


@pytest.mark.parametrize(("budget", "count"), [("process-memory", 1), ("peak-memory", 0)])
def test_only_the_process_budget_sees_what_is_outside_the_graphs(folder, budget, count):
    options = {"over-budget": {budget: 20 * GIB}}
    assert len(kernlint.analyze(folder / "run", select=["over-budget"], options=options).findings) == count


def test_time_and_memory_add_up_by_module_and_by_line(report, line):
    step = report.program.whole_step
    for root in (step.by_module, step.by_line):
        assert root.time_us == pytest.approx(sum(step.time.values()))
        assert root.memory_bytes == step.memory.peak_bytes
    layers = [find(step.by_module, "Net", "blocks", str(n), "project") for n in range(LAYERS)]
    assert len({(part.time_us, part.memory_bytes) for part in layers}) == 1
    assert layers[0].memory_bytes == WEIGHT + ACTIVATION and layers[0].time_us > 0
    assert find(step.by_module, "(optimizer)").time_us == pytest.approx(step.time["optimizer"])
    # The package's line is a library's, though it is in no site-packages.
    [script] = [part for part in step.by_line.children if part.time_us]
    assert find(script, line("wave")).time_us > 0
    assert {str(op.line) for op in step.eager_ops if op.phase == "optimizer"} == {line("update")}
    assert {str(op.line) for op in step.eager_ops if op.phase == "backward"} == {line("loss")}


def test_collectives_sizes_compile_times_and_names(report, line):
    [reduce] = report.program.whole_step.collectives
    assert (reduce.bytes, reduce.calls, reduce.overlaps, str(reduce.line)) == (
        WEIGHT,
        1,
        False,
        line("reduce"),
    )
    assert all(graph.run.compile_seconds > 0 for graph in report.graphs)
    [growing] = [graph for graph in report.graphs if graph.example_sizes]
    assert max(growing.example_sizes.values()) == 142  # it was compiled for 100
    forward = report.analyses[0]
    names = {str(forward.name_of(buffer)) for buffer in forward.graph.buffers}
    assert {
        "Net.blocks.0.project.weight",
        "x",
        f"mm in Net.blocks.0.project ({Path(line('project')).name})",
    } <= names


def test_a_graph_for_each_size_is_no_fault_where_it_is_asked_for(folder, report):
    assert sum(graph.run.static_shapes for graph in report.graphs) == 3
    quiet = folder / "without_the_limit"
    shutil.copytree(folder / "run", quiet)
    [journal] = [path for path in quiet.glob("processes/*") if "recompile-limit" in path.read_text()]
    records = [text for text in journal.read_text().splitlines(True) if "recompile-limit" not in text]
    for asked, count in (("true", 0), ("false", 1)):
        journal.write_text("".join(records).replace('"static_shapes": true', f'"static_shapes": {asked}'))
        assert len(kernlint.analyze(quiet, select=["recompile"]).findings) == count


def test_a_real_run_is_watched_for_two_steps_and_compiles_no_more_for_it(tmp_path):
    program = Path(__file__).parent / "programs" / "on_cpu.py"
    env = {
        **os.environ,
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }
    done = run_kernlint("capture", "-o", tmp_path / "run", "--", torch_python(), program, env=env)
    assert done.stdout == "[0, 1, 1, 0, 0, 0] 1\n", done.stderr
    step = kernlint.analyze(tmp_path / "run").program.whole_step
    weights = 4 * (64 * 64 + 64 * 8)
    assert step.memory.complete
    assert (step.memory.at_peak["weights"], step.memory.at_peak["optimizer state"]) == (weights, weights)
    matmuls = {op.phase: (op.calls, op.line.code) for op in step.eager_ops if op.op == "aten.mm"}
    assert [calls for calls, _ in (matmuls["forward"], matmuls["backward"])] == [1, 2]
    assert matmuls["backward"][1].endswith("# eager")


def test_a_sharded_program_is_not_told_to_shard(tmp_path):
    program = str(Path(__file__).parent / "programs" / "sharded.py")
    capture_without_gpu(["python", program], "h100", tmp_path / "run", torch_python(), world_size=8)
    [finding] = kernlint.analyze(tmp_path / "run", select=["out-of-memory"]).findings
    advice = " ".join(remedy.summary for remedy in finding.remedies)
    assert "more ranks" in advice and "MixedPrecisionPolicy" in advice
    assert "with FSDP" not in advice and "fused=True" not in advice
