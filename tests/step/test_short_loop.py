"""A few backward passes with no update, as in a benchmark script."""

import shutil
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from tests.capture.helpers import marked
from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch
PROGRAM = Path(__file__).parent / "programs" / "encoder.py"


def capture(folder, release, *words):
    command = ["python", shutil.copy(PROGRAM, folder), *words]
    assert capture_without_gpu(command, "h100", folder / "run", torch_python(release)).faults == ()
    return folder / "run"


@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_each_pass_is_a_step_and_a_break_costs_all_of_torchs_module(tmp_path, release):
    report = kernlint.analyze(capture(tmp_path, release))
    step, [finding] = report.program.whole_step, (f for f in report.findings if f.reaches("warning"))
    assert step.memory.complete and step.steps_watched == 4 and step.by_kind["matmul"] > 1000
    assert finding.rule == "graph-break" and finding.cost.time_us > 0.1 * step.wall_us
    assert str(finding.user_line).endswith(Path(marked(PROGRAM, "looks at the mask's values")).name)


def test_a_time_that_lacks_the_eager_work_says_so(tmp_path):
    text = run_kernlint("analyze", capture(tmp_path, "2.16", "idle-optimizer")).stdout
    assert "A step takes at least" in text and "without eager work" in text
