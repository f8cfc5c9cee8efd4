"""Seeded properties of the readers."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernlint.errors import KernlintError
from tests.inputs.logs import LINES, LOG, MODULES, joined, on_rank, read, texts
from tests.inputs.test_logs import LOGS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(random=st.randoms(use_true_random=True), ranks=st.integers(2, 4))
def test_any_interleaving_gives_each_graph_once(folder, random, ranks):
    logs = [iter(on_rank(rank)) for rank in range(ranks)]
    turns = list(range(ranks)) * len(LINES)
    random.shuffle(turns)
    inputs = read(folder, joined(next(logs[rank]) for rank in turns))
    assert [module.ranks for module in inputs.modules] == [tuple(range(ranks))] * 2
    assert inputs.skipped == ()


@seeded
@given(st.lists(st.tuples(st.integers(0, len(LINES)), st.binary(max_size=80)), max_size=20))
def test_any_output_between_lines_changes_nothing(folder, noise):
    lines = [line.encode() for line in LINES]
    for index, junk in noise:
        lines.insert(index, b"> " + junk)
    assert texts(read(folder, b"\n".join(lines))) == MODULES


@seeded
@given(st.integers(0, len(LOG)), st.integers(0, len(LOG)))
def test_a_cut_log_yields_only_true_lines_and_admits_its_losses(folder, start, length):
    inputs = read(folder, LOG[start : start + length])
    for module in inputs.modules:
        assert any(module.text in whole for whole in MODULES)
        whole_enough = "AsyncCompile()" in module.text and "        return (" in module.text
        assert whole_enough or inputs.skipped


@seeded
@given(
    st.sampled_from(sorted(LOGS)),
    st.lists(st.tuples(st.integers(0, len(LOG)), st.integers(0, 3000), st.binary(max_size=9)), max_size=6),
)
def test_any_damage_gives_modules_or_a_clear_error(folder, form, edits):
    data = bytearray(LOGS[form].encode())
    for start, length, replacement in edits:
        data[start : start + length] = replacement
    with contextlib.suppress(KernlintError):
        inputs = read(folder, bytes(data))
        assert bool(inputs.modules) != bool(inputs.empty)
        for module in inputs.modules:
            assert len(module.lines) == module.text.count("\n")
            assert max(module.lines) <= data.count(b"\n") + data.count(b"\r") + 1
