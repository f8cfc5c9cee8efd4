from dataclasses import replace

import pytest

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.findings import run_rules
from kernlint.engine.registry import choose_rules
from kernlint.model.run import RunFacts
from kernlint.model.source import Location
from tests.rules.support import findings, only
from tests.support import analyzed, dump

RULE = "tiny-kernels"


def severities(graphs):
    """Each graph has its fixture's name for an id."""
    program = ProgramAnalysis(graphs, {graph.id: analyzed(graph.id).analyses[0].card for graph in graphs})
    found, skipped, _ = run_rules(program, choose_rules([RULE], (), {}))
    assert skipped == []
    return [finding.severity for finding in found]


def severities_when_captured(*runs):
    """For (fixture, facts) pairs, taken as the graphs of one capture."""
    return severities([replace(analyzed(name).graphs[0], id=name, run=run) for name, run in runs])


def test_cuda_graphs_are_the_first_remedy():
    assert only(RULE, "small_tensors").remedies[0].options == {"triton.cudagraphs": True}


@pytest.mark.parametrize("name", ["small_layers", "torch_2.16/small_layers"])
def test_library_calls_are_launches_too(name):
    finding = only(RULE, f"variants/{name}")
    assert (finding.severity, finding.data["launches"]) == ("warning", 48)


def test_a_small_margin_is_a_note():
    assert only(RULE, "vision_resnet18").severity == "note"


def test_an_old_dump_cannot_show_cuda_graphs():
    assert only(RULE, kernlint.analyze(dump("small_tensors"), torch="2.8")).severity == "note"


def test_a_fast_host_keeps_up():
    assert findings(RULE, kernlint.analyze(dump("small_tensors"), options={RULE: {"launch-us": 1}})) == []


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (RunFacts(calls_per_step=1), ["warning"]),
        (RunFacts(calls_per_step=0), []),
        (RunFacts(settings={"triton.cudagraphs": True}), []),
        (RunFacts(step="one replay of the program's CUDA graphs"), []),
    ],
)
def test_a_capture_knows_of_cuda_graphs(run, expected):
    assert severities_when_captured(("small_tensors", run)) == expected


def test_long_kernels_elsewhere_in_the_step_hide_the_launches():
    once = RunFacts(calls_per_step=1)
    assert severities_when_captured(("small_tensors", once), ("upcast_logits", once)) == ["note"]


@pytest.mark.parametrize(("other_log", "expected"), [("train.log", ["note"]), ("other.log", ["warning"])])
def test_the_graphs_of_one_log_are_one_step(other_log, expected):
    logs = {"small_tensors": "train.log", "upcast_logits": other_log}
    graphs = [
        replace(analyzed(name).graphs[0], id=name, location=Location(log, 1)) for name, log in logs.items()
    ]
    assert severities(graphs) == expected
