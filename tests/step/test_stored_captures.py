"""What is made of stored captures. No torch is needed."""

import json
import shutil

import pytest

import kernlint
from kernlint.analysis.memory.workspaces import scratch_bytes
from kernlint.analysis.step.collectives import collectives
from kernlint.analysis.step.overlap import with_overlap
from kernlint.analysis.step.work import graph_work
from kernlint.model.graph import Call, Tensor
from kernlint.model.source import Location
from tests.generated import analyze_text, copy, empty, module_text, tensor
from tests.step.support import captured, report_on
from tests.support import ROOT, dump, truth

GIB = 1 << 30


def summary(name, *rules):
    found = (f for f in report_on(name).findings if f.rule in rules)
    return sorted((f.rule, f.severity, f.occurrences[0].user_line.line) for f in found)


@pytest.mark.parametrize("name", ["distill_train", "dit_train", "vae_serve"])
def test_the_peak_is_the_one_that_an_h100_measured(name):
    memory = report_on(name).program.whole_step.memory
    assert memory.complete and memory.peak_bytes == pytest.approx(truth(name)["peak_bytes"], rel=0.05)


@pytest.mark.parametrize("name", ["block_by_block", "block_by_block.real"])
def test_twelve_layers_and_an_optimizer_with_and_without_a_gpu(name):
    measured = json.loads((ROOT / "benchmarks/process_peak/measured/block_by_block.json").read_text())
    report = report_on(name)
    assert report.program.whole_step.memory.peak_bytes == pytest.approx(measured["peak_bytes"], rel=0.05)
    assert report.program.step.graphs_peak_bytes < 0.2 * measured["peak_bytes"]


@pytest.mark.parametrize(
    ("name", "rule", "line"),
    [("item_breaks", "graph-break", 15), ("decode_cache_skip", "cudagraph-skip", 19)],
)
def test_a_reported_fault_is_costed_at_its_line_and_its_cure_is_clean(name, rule, line):
    [finding] = [finding for finding in report_on(name).findings if finding.rule == rule]
    assert (finding.severity, finding.occurrences[0].user_line.line) == ("warning", line)
    saved_us = 1000 * (truth(name)["step_ms"] - truth(f"{name}.cured")["step_ms"])
    assert saved_us / 2 < finding.cost.time_us < saved_us * 2
    assert not report_on(f"{name}.cured").fails("warning")


def test_a_break_in_a_loop_is_reported_though_there_is_no_graph():
    [finding] = report_on("graph_break_in_loop").findings
    assert finding.message.startswith("f runs eagerly because of a graph break")
    assert (finding.severity, finding.occurrences[0].user_line.line, finding.data["eager_ops"]) == (
        "warning",
        12,
        5,
    )


def test_three_breaks_a_skip_and_too_much_memory():
    assert summary("graph_break_silent", "graph-break", "cudagraph-skip", "out-of-memory") == [
        ("cudagraph-skip", "warning", 11),
        *(("graph-break", "warning", line) for line in (13, 15, 17)),
        ("out-of-memory", "error", 7),
    ]
    finding = report_on("graph_break_silent").findings[0]
    assert finding.cost.memory_bytes // GIB == 17 and "92 GiB: ballast" in finding.details[2]


def test_a_dump_alone_can_be_too_large_for_a_card(tmp_path):
    size = 5 * GIB  # of fp32, twice
    call = f"buf0 = {empty(size)}\ntriton_poi_0.run(x, buf0, {size}, stream=stream0)\nreturn (buf0, )"
    (tmp_path / "big.py").write_text(
        module_text(call, {"x": tensor(size)}, [copy("triton_poi_0", elements=size)])
    )
    for gpu, count in (("t4", 1), ("h100", 0)):
        assert len(kernlint.analyze(tmp_path / "big.py", gpu=gpu, select=["out-of-memory"]).findings) == count


def test_a_finding_names_the_line_of_its_own_operator():
    assert {line for *_, line in summary("wrong_line_and_atomics", "atomic-accumulation")} == {13}
    backward = report_on("wrong_line_and_atomics").analyses[1]
    kernel = next(
        k for k in backward.graph.kernels if k.reductions and any(a.kind == "atomic" for a in k.accesses)
    )
    assert backward.at(kernel).user_line.line == 13
    assert backward.at(kernel, op="aten.sum").user_line.line == 14
    summing = kernel.location_of(kernel.ops[kernel.reductions[0].op].line)
    assert backward.at(kernel, location=summing).user_line.line == 14
    assert backward.at(kernel, op="no_such_op").user_line.line == 13


@pytest.mark.parametrize(
    ("field", "value"), [("places", []), ("ops", []), ("blocks", []), ("events", [["size", 1, -5]])]
)
def test_a_damaged_step_is_listed_and_the_graphs_are_still_read(tmp_path, field, value):
    folder = shutil.copytree(captured("dit_train"), tmp_path / "run")
    for journal in folder.glob("processes/*"):
        records = [json.loads(line) for line in journal.read_text().splitlines()]
        changed = ({**record, field: value} if record["record"] == "step" else record for record in records)
        journal.write_text("".join(json.dumps(record) + "\n" for record in changed))
    report = kernlint.analyze(folder)
    assert not report.complete and report.program.whole_step is None and len(report.graphs) == 2


def test_a_step_whose_graph_is_lost_has_only_a_lower_bound(tmp_path):
    folder = shutil.copytree(captured("dit_train"), tmp_path / "run")
    next(path for path in folder.glob("graphs/*") if "_backward']" in path.read_text()).unlink()
    report = kernlint.analyze(folder)
    assert not report.complete and not report.program.whole_step.memory.complete


def test_only_a_forward_graph_without_its_backward_is_pointed_out(tmp_path):
    def is_said(source):
        return any("has no backward graph" in text for text in kernlint.analyze(source).assumptions)

    folder = shutil.copytree(captured("block_by_block"), tmp_path / "run")
    assert not is_said(folder) and not is_said(dump("item_breaks"))
    next(path for path in folder.glob("graphs/*") if "_backward']" in path.read_text()).unlink()
    assert is_said(folder)


@pytest.mark.parametrize("overlaps", [True, False])
def test_a_compiled_collective_overlaps_what_stands_before_its_wait(tmp_path, overlaps):
    launch = "triton_poi_0.run(y, buf0, 1048576, stream=stream0)"
    wait = "torch.ops._c10d_functional.wait_tensor.default(x)"
    lines = [f"buf0 = {empty(1 << 20)}", "torch.ops._c10d_functional.all_reduce_.default(x, 'sum', '0')"]
    call = "\n".join([*lines, *((launch, wait) if overlaps else (wait, launch)), "return (x, buf0, )"])
    inputs = {"x": tensor(4096), "y": tensor(1 << 20)}
    [analysis] = analyze_text(
        tmp_path, module_text(call, inputs, [copy("triton_poi_0", elements=1 << 20)])
    ).analyses
    [found] = collectives([(1, with_overlap([graph_work(analysis, "forward")] * 3))], is_timed=True)
    assert found.time_us - found.exposed_us == pytest.approx(3 * found.overlap_us, abs=0.001)
    assert (found.op, found.calls, found.overlaps) == ("all_reduce", 3, overlaps)
    assert found.bytes == analysis.graph.inputs["x"].bytes and bool(found.overlap_us) == overlaps


# From benchmarks/process_peak/scratch.py on an H200, in MiB.
@pytest.mark.parametrize(
    ("batch", "side", "inputs", "outputs", "channels_last", "measured"),
    [
        (8, 514, 128, 64, False, 772),
        (8, 514, 128, 64, True, 0),
        (8, 514, 3, 64, False, 0),
        (1, 1400, 32, 32, True, 238),
    ],
)
def test_the_scratch_of_a_convolution(batch, side, inputs, outputs, channels_last, measured):
    def half(number, count, channels, size):
        inner = (1, size * channels, channels) if channels_last else (size * size, size, 1)
        return Tensor(number, "float16", (count, channels, size, size), (channels * size * size, *inner))

    given, result = (
        (half(0, batch, inputs, side), half(1, outputs, inputs, 3)),
        half(2, batch, outputs, side - 2),
    )
    call = Call("extern", "convolution", given, {}, given, (result,), Location("a", 1))
    assert scratch_bytes(call) >> 20 == pytest.approx(measured, abs=2)


def test_the_recompile_limit_is_reported_at_the_line_that_steps_the_optimizer():
    [finding] = report_on("scheduled_lr").findings
    assert (finding.rule, finding.severity) == ("recompile-limit", "warning")
    assert "optimizer.step()" in finding.occurrences[0].user_line.code
    saved_us = 1000 * (truth("scheduled_lr")["gpu_ms"] - truth("scheduled_lr.cured")["gpu_ms"])
    assert saved_us / 2 < finding.cost.time_us < saved_us * 2
    assert report_on("scheduled_lr.cured").findings == ()


def test_costs_use_the_sizes_that_steps_had():
    for graph in report_on("small_first_batch").graphs:
        assert set(graph.example_sizes.values()) == {400_000}


def test_a_training_script_with_no_graph_is_costed_for_one_step(tmp_path):
    step = report_on("eager_loop").program.whole_step
    assert sum(op.calls for op in step.eager_ops if (op.op, op.phase) == ("aten.mm", "forward")) == 3
    # Where no round can be told from the next, nothing is said of "a step".
    folder = shutil.copytree(captured("eager_loop"), tmp_path / "run")
    for journal in folder.glob("processes/*"):
        journal.write_text(journal.read_text().replace('"ended": true', '"ended": false'))
    report = kernlint.analyze(folder)
    assert report.findings[0].cost.time_us is None and report.program.whole_step.eager_ops == ()
