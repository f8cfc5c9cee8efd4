"""How often each graph counts in a step."""

from dataclasses import replace

import pytest

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.run import RunFacts
from tests.support import analyzed, dump, trace


@pytest.mark.parametrize(("calls", "weight"), [(0, 0), (None, 1), (0.5, 0.5), (6, 6)])
def test_a_captured_graph_counts_as_often_as_a_step_calls_it(calls, weight):
    (analysis,) = analyzed("rotary_trig").analyses
    graph = replace(analysis.graph, run=RunFacts(calls_per_step=calls))
    assert ProgramAnalysis([graph], {graph.id: analysis.card}).step.gpu_us == weight * analysis.time_us


def test_a_graph_that_a_trace_lacks_does_not_count():
    program = kernlint.analyze(dump("rotary_trig"), dump("row_argmax"), profile=trace("row_argmax")).program
    assert [program.step.calls(analysis.graph.id) for analysis in program.analyses] == [0, 1]
