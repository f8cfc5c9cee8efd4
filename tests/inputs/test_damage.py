"""What is left of a damaged log is read, and what is lost is said."""

import gzip

import pytest

from kernlint.inputs.read import read_inputs
from tests.inputs.logs import (
    BACKWARD,
    FORWARD,
    LINES,
    LOG,
    MODULES,
    interleaved,
    joined,
    logged,
    modules_of,
    on_rank,
    read,
    reasons,
    texts,
)
from tests.support import dump_text


def line_of(text, after=0):
    return next(index for index in range(after, len(LINES)) if text in LINES[index])


def without(text):
    index = line_of(text)
    return joined(LINES[:index] + LINES[index + 1 :])


@pytest.mark.parametrize("name", ["tall_rmsnorm_8192", "torch_2.16/tall_rmsnorm_8192"])
@pytest.mark.parametrize("form", ["tagged", "untagged", "bare"])
def test_a_cut_inside_a_kernel_keeps_the_kernels_before_it(tmp_path, name, form):
    backward = modules_of(dump_text(name))[1]
    content = {"tagged": dump_text(name), "untagged": logged("", modules=[backward]), "bare": backward}[form]
    inputs = read(tmp_path, content[: content.rindex("tl.store") + 5])
    kept = inputs.modules[-1].text
    assert backward.startswith(kept)
    assert kept.count("@triton_heuristics") == backward.count("@triton_heuristics") - 1
    assert len(inputs.skipped) == 1
    assert "cut off inside kernel triton_" in reasons(inputs.skipped)


def test_a_cut_inside_call(tmp_path):
    inputs = read(tmp_path, LOG[: LOG.rindex(".run(") + 12])
    assert "cut off inside call()" in reasons(inputs.skipped)
    assert BACKWARD.startswith(inputs.modules[1].text)


def test_a_cut_after_call_loses_nothing(tmp_path):
    assert read(tmp_path, LOG[: LOG.rindex("print_performance")]).skipped == ()


def test_a_cut_just_after_the_announcement(tmp_path):
    index = line_of("Output code: ", line_of("written to"))
    inputs = read(tmp_path, joined(LINES[: index + 1]))
    assert texts(inputs) == [FORWARD]
    assert [(entry.location.line, "code is missing" in entry.reason) for entry in inputs.skipped] == [
        (index + 1, True)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.log", LOG), ("a.log", logged("")), ("a.py", BACKWARD)],
    ids=["tagged", "untagged", "bare"],
)
def test_a_lost_start_keeps_the_later_kernels(tmp_path, name, content):
    inputs = read(tmp_path, content[content.index("    tmp0 = ", content.index("0_backward")) :], name)
    assert texts(inputs) == [BACKWARD[BACKWARD.rindex("# kernel path") :]]
    assert "start of this graph is cut off" in reasons(inputs.skipped)
    assert len(inputs.skipped) == 1


def test_a_lost_announcement_loses_nothing(tmp_path):
    inputs = read(tmp_path, joined(LINES[line_of("AOT ID") :]))
    assert (texts(inputs), inputs.skipped) == (MODULES, ())


@pytest.mark.parametrize("lines", [LINES[:20], LINES[-8:]], ids=["start", "end"])
def test_a_scrap_of_a_graph_is_no_dump(tmp_path, lines):
    inputs = read(tmp_path, joined(lines))
    assert inputs.modules == ()
    assert "cut off" in reasons(inputs.empty)


@pytest.mark.parametrize(
    ("lost", "said", "gone"),
    [
        ("tmp0 = tl.load", "tmp0 is never defined", "tl.load"),
        ("tl.store(out_ptr0", "out_ptr0 is never written", "tl.load"),
        ("buf0 = empty_strided", "buf0 is never defined", "def call"),
        (".run(", "is never launched", ".run("),
    ],
)
def test_a_line_lost_in_the_middle(tmp_path, lost, said, gone):
    inputs = read(tmp_path, without(lost))
    assert said in reasons(inputs.skipped)
    assert gone not in inputs.modules[0].text
    assert inputs.modules[1].text == BACKWARD


def test_a_gap_that_joins_two_graphs(tmp_path):
    end = line_of("tl.store", line_of("0_backward"))
    assert "missing" in reasons(read(tmp_path, joined(LINES[: line_of("tl.store")] + LINES[end:])).skipped)


def test_a_gap_that_the_log_admits(tmp_path):
    index = line_of("args.clear()")
    inputs = read(tmp_path, joined([*LINES[:index], "[... 1 lines truncated ...]", *LINES[index + 1 :]]))
    assert "dropped lines" in reasons(inputs.skipped)


def test_lines_that_ray_folded_together(tmp_path):
    log = LOG.replace("args.clear()", "args.clear()\x1b[32m [repeated 3x across cluster]\x1b[0m")
    inputs = read(tmp_path, log.replace("/tmp/inductor", "/tmp/ray"))
    assert "repeated" not in inputs.modules[0].text
    assert "dropped lines" in reasons(inputs.skipped)


def test_an_edited_log_is_not_a_damaged_one(tmp_path):
    inputs = read(tmp_path, LOG.replace("/tmp/inductor", "<redacted>"))
    assert (len(inputs.modules), inputs.skipped) == (2, ())


@pytest.mark.parametrize("damaged", [LINES[: line_of("tl.store")], without("tmp0 = tl.load").splitlines()])
def test_another_ranks_whole_copy_makes_up_for_damage(tmp_path, damaged):
    inputs = read(tmp_path, interleaved(on_rank(1, lines=damaged), on_rank(0)))
    assert (texts(inputs), inputs.skipped) == (MODULES, ())
    assert inputs.modules[0].ranks == (0, 1)


def test_a_compressed_log_that_breaks_off(tmp_path):
    packed = gzip.compress(LOG.encode())
    inputs = read(tmp_path, packed[: len(packed) * 3 // 4], "train.log.gz")
    assert inputs.modules[0].text == FORWARD
    assert "gzip data is cut off" in reasons(inputs.skipped)


def test_a_damaged_file_costs_nothing_else_in_its_folder(tmp_path):
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(LOG.encode())[:30])
    (tmp_path / "b.log").write_text(LOG)
    inputs = read_inputs([str(tmp_path)])
    assert texts(inputs) == MODULES
    assert [entry.location.path for entry in inputs.skipped] == [str(tmp_path / "a.log.gz")]
