import itertools

import pytest

from kernlint.probe.steps.stopping import StopCondition
from kernlint.probe.steps.watcher import StepEnd


def last_step(unit, compiling_steps, steps=None):
    condition = StopCondition(steps)
    for index in itertools.count(1):
        if reason := condition.reason(
            StepEnd(index, unit, ""), sum(step <= index for step in compiling_steps)
        ):
            break
    return index, reason


@pytest.mark.parametrize(
    ("unit", "compiling_steps", "expected"),
    [
        ("manual", [1], (2, "settled")),
        ("manual", range(1, 10), (10, "settled")),
        ("optimizer", [1, 4], (7, "settled")),
        ("call", [1], (33, "settled")),
        ("optimizer", range(1, 999), (32, "still_compiling")),
    ],
)
def test_a_program_runs_until_it_compiles_nothing_new(unit, compiling_steps, expected):
    assert last_step(unit, compiling_steps) == expected


@pytest.mark.parametrize("compiling_steps", [[1], range(1, 999)])
def test_the_steps_that_were_asked_for_are_run_whatever_compiles(compiling_steps):
    assert last_step("optimizer", compiling_steps, steps=50) == (50, "last_step")
