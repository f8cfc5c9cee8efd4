"""What must be free on a card beside a program's tensors."""

from dataclasses import replace
from pathlib import Path

import pytest

import kernlint
from kernlint.analysis.cards import find_card
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.step.footprint import footprint
from kernlint.capturing.programs import capture_without_gpu
from tests.step.support import captured, report_on
from tests.support import torch_python


@pytest.mark.parametrize(("name", "has_nccl"), [("dit_train", False), ("overlapped", True)])
def test_only_a_program_that_communicates_has_nccls_buffers(name, has_nccl):
    taken = footprint(report_on(name).program.whole_step)
    assert (taken.nccl > 0, taken.graph_pools) == (has_nccl, 0)


def test_eager_code_cannot_use_the_pool_of_cuda_graphs(monkeypatch):
    monkeypatch.setattr(GraphAnalysis, "replayed", True)
    step = kernlint.analyze(captured("periodic")).program.whole_step
    assert 0 < footprint(step).graph_pools < step.peak_bytes


@pytest.mark.parametrize(("spare", "severities"), [(-0.001, ["error"]), (0.01, ["warning"]), (0.03, [])])
def test_tensors_that_fit_alone_are_out_of_memory_with_the_rest(spare, severities):
    taken = footprint(report_on("dit_train").program.whole_step)
    card = replace(find_card("h100"), name="mine", memory_bytes=round(taken.total * (1 + spare)))
    report = kernlint.analyze(
        captured("dit_train"), gpu="mine", described_cards=[card], select="out-of-memory"
    )
    assert taken.tensors < 0.9 * card.memory_bytes
    assert [finding.severity for finding in report.findings] == severities


@pytest.mark.torch
@pytest.mark.parametrize(("setting", "fits"), [("", False), ("expandable_segments:True", True)])
def test_a_pinned_segment_is_out_of_memory_unless_segments_expand(tmp_path, setting, fits):
    command, env = ["python", str(Path(__file__).with_name("pinning.py"))], {"PYTORCH_ALLOC_CONF": setting}
    capture_without_gpu(command, "h100", tmp_path / "run", torch_python("2.16"), env=env)
    report = kernlint.analyze(tmp_path / "run", select="out-of-memory")
    assert report.program.whole_step.peak_bytes < 46 << 30
    assert ["expandable_segments" in each.remedies[0].summary for each in report.findings] == [True] * (
        not fits
    )
