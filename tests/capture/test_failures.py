"""A failure says whether the program, torch or kernlint caused it."""

import json

import pytest

from kernlint.capturing.failure import failure_of
from kernlint.capturing.programs import capture_without_gpu
from kernlint.capturing.result import CaptureFailed
from kernlint.runtime.child import Outcome
from tests.capture.helpers import copy_program, marked
from tests.support import torch_python


@pytest.mark.torch
def test_each_error_is_put_down_to_its_cause(capfd):
    program = copy_program("failing.py")
    with pytest.raises(CaptureFailed, match="The cause is in torch") as raised:
        capture_without_gpu(["python", str(program)], "h100", "run", torch_python(), show_output=True)
    failure = raised.value.failure
    assert failure.text.startswith(f"Inductor failed while it compiled {marked(program, 'inductor')}")
    assert failure.cause == "torch" and "triton.coalesce_tiling_analysis=False" in failure.way_round

    told = {name: rest for name, *rest in map(json.loads, capfd.readouterr().out.splitlines())}
    assert {name: cause for name, (cause, _, _) in told.items()} == {
        **dict.fromkeys(("wrong_sizes", "wrong_sizes_when_compiled", "own_pass"), "program"),
        **dict.fromkeys(("sizes_by_values", "needs_a_real_tensor", "slip_in_the_probe"), "kernlint"),
        **dict.fromkeys(("checks_a_stand_in", "wants_more_gpus")),
    }
    assert "got a stand-in" in told["checks_a_stand_in"][2] and "--world-size" in told["wants_more_gpus"][2]


@pytest.mark.parametrize(("status", "cause"), [(2, "program"), (137, None)])
def test_a_status_with_no_error_behind_it(status, cause):
    cut_off = {"failure": ['{"cause": "tor']}
    outcome = Outcome(status=status, seconds=1, stopped=False, timed_out=False, probed=1, notes=cut_off)
    failure = failure_of(outcome, None)
    assert (failure.cause, failure.text) == (cause, f"it ended with status {status}")
