import statistics

import pytest

import kernlint
from benchmarks.cost_accuracy import score
from kernlint.analysis.arithmetic import call_shape
from kernlint.analysis.traffic import launch_traffic
from tests.generated import analyze_text, copy, empty, module_text, parse, pointwise, tensor
from tests.support import analyzed

MIB = 1 << 20


@pytest.fixture(scope="module")
def scores():
    return score()


def test_peak_memory_of_inference_programs_is_within_5_percent(scores):
    assert len(scores.inference) > 30
    assert [peak.name for peak in scores.inference if abs(peak.error) > 0.05] == []


def test_peak_memory_of_training_programs_is_within_10_percent_of_the_range(scores):
    assert len(scores.training) > 40
    assert [peak.name for peak in scores.training if abs(peak.error) > 0.10] == []


def test_the_time_floor_is_a_floor_and_is_near(scores):
    ratios = scores.roofline_ratios()
    assert sum(ratio <= 1 for ratio in ratios) >= 0.95 * len(ratios) > 300
    assert statistics.median(ratios) >= 0.5
    assert min(scores.rank_correlations().values()) >= 0.8


@pytest.mark.parametrize(
    ("indices", "elements"),
    [
        (["x0"], 1024),
        (["x0", "x0"], 1024),
        (["x1"], 64),
        (["x1", "64 + x1"], 128),
        (["x1 + 64*x2"], 1024),
        (["x0 + x1"], 1024),
        (["x0 // 4"], 256),
        (["0"], 1),
    ],
)
def test_broadcasts_and_repeated_loads_count_once(indices, elements):
    loads = " + ".join(f"tl.load(in_ptr0 + ({index}))" for index in indices)
    body = f"x1 = xindex % 64\nx2 = xindex // 64\ntl.store(out_ptr0 + (x0), {loads})"
    (kernel,) = parse(pointwise("k", body, 1024, in_ptr0="fp16", out_ptr0="fp32")).kernels
    assert launch_traffic(kernel, None) == ({"in_ptr0": 2 * elements}, {"out_ptr0": 4096})


def test_operations_of_library_calls():
    def operations(name):
        return [work.operations for call in analyzed(name).graphs[0].calls if (work := call_shape(call))]

    assert operations("odd_matmul") == [2 * 8192 * 4095 * 8191]
    assert operations("causal_mask") == [4 * 4 * 16 * 4096 * 4096 * 128]
    assert operations("causal_mask.cured") == [2 * 4 * 16 * 4096 * 4096 * 128]
    assert operations("vision_resnet18")[0] == 2 * 64 * 64 * 112 * 112 * 3 * 7 * 7


def test_a_memory_cost_is_the_drop_of_the_peak_and_not_the_size(tmp_path):
    call = f"""
        buf0 = {empty(5 * MIB)}
        k.run(arg0_1, buf0, 1)
        del buf0
        buf1 = {empty(4 * MIB)}
        k.run(arg0_1, buf1, 1)
        del arg0_1
        return (buf1, )
    """
    (analysis,) = analyze_text(tmp_path, module_text(call, {"arg0_1": tensor(MIB)}, [copy("k")])).analyses
    memory, names = analysis.memory, [buffer.name for buffer in analysis.graph.buffers]
    assert memory.peak_bytes == 12 * MIB
    assert [names[life.buffer] for life in memory.alive_at(memory.peak_step)] == ["buf0", "arg0_1"]
    assert memory.live[-1] == 10 * MIB  # the caller still holds its input
    assert analysis.peak_drop({names.index("buf0"): 0}) == 2 * MIB
    assert analysis.peak_drop({names.index("buf1"): 0}) == 0


def test_saved_views_are_sized_as_the_forward_graph_made_them(tmp_path):
    forward = f"""
        buf0 = {empty(MIB, 2)}
        buf1 = {empty(1)}
        even = reinterpret_tensor(buf0, ({MIB}, ), (2, ), 0)
        return (buf1, even, reinterpret_tensor(buf0, ({MIB}, ), (2, ), 1), )
    """
    half = tensor(MIB, strides=(2,))
    (tmp_path / "a.py").write_text(module_text(forward, {"primals_1": tensor(1)}, phase="forward"))
    backward = module_text(
        f"buf2 = {empty(1)}\nreturn (buf2, )",
        {"even": half, "odd": half, "tangents_1": tensor(1)},
        phase="backward",
    )
    (tmp_path / "b.py").write_text(backward)
    report = kernlint.analyze(tmp_path / "a.py", tmp_path / "b.py")
    assert report.analyses[1].memory.peak_bytes == 4 * MIB + 4
    (step,) = report.program.steps
    assert (step.graphs, step.low, step.high) == (("g1", "g2"), 4 * MIB + 6, 4 * MIB + 8)
    forward_names = [buffer.name for buffer in report.graphs[0].buffers]
    assert report.analyses[0].peak_drop({forward_names.index("buf0"): MIB}) == 3 * MIB


def test_an_in_place_update_is_followed_through_several_renamings(tmp_path):
    double = pointwise(
        "double", "tl.store(in_out_ptr0 + x0, 2 * tl.load(in_out_ptr0 + x0))", in_out_ptr0="bf16"
    )
    call = f"""
        buf0 = {empty(MIB)}
        k.run(arg0_1, buf0, 1)
        buf1 = buf0; del buf0  # reuse
        buf2 = buf1; del buf1  # reuse
        double.run(buf2, 1)
        buf3 = buf2; del buf2  # reuse
        k.run(arg0_1, buf3, 1)
        return (buf3, )
    """
    text = module_text(call, {"arg0_1": tensor(MIB)}, [copy("k"), double])
    flow = analyze_text(tmp_path, text).analyses[0].dataflow
    assert (flow.updated_into(1), flow.updated_from(3), flow.updated_into(3)) == (3, 1, None)
