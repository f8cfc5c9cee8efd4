"""Folding, grading and the choice between overlapping findings, on rules that report made-up costs."""

from dataclasses import replace

import pytest

from kernlint.analysis.program import ProgramAnalysis
from kernlint.engine.comments import Comments
from kernlint.engine.findings import run_rules
from kernlint.engine.registry import all_rules
from kernlint.engine.suppression import Ignore
from kernlint.model.run import RunFacts, UserLine
from kernlint.rule import Cost, Finding, Remedy, finding, rule
from tests.support import analyzed

REMEDY = (Remedy("source", "write it another way"),)


def program():
    return analyzed("tall_rmsnorm_8192").program


def percent(share):
    return share / 100 * program().step.gpu_us


def run(*rules, on=None):
    return run_rules(on or program(), [(each, {}) for each in rules])


def graded(*rules, on=None):
    return {each.rule: each.severity for each in run(*rules, on=on).findings}


def made_up(name, *times, remedies=REMEDY, severity="warning", data=None, tentative=False, **declared):
    """It reports the backward graph's kernels, with one of `times` each."""

    @rule(name, **declared)
    def check(analysis, options):
        kernels = analysis.graph.kernels if analysis.graph.id == "g2" else ()
        for kernel, time in zip(kernels, times, strict=False):
            place = analysis.at(kernel)
            given = {"offers": remedies, "data": data, "tentative": tentative}
            yield finding(severity, "high", "", cause="", at=place, cost=Cost(time), **given)

    return check


def test_repeats_fold_into_one_finding_that_is_graded_by_their_share_of_the_step():
    large, small = run(made_up("large", percent(0.8), percent(1.4)), made_up("small", percent(1.99))).findings
    assert (large.rule, large.severity, len(large.occurrences)) == ("large", "warning", 2)
    assert large.kernel.endswith("_1")  # the costlier of the two
    assert small.severity == "note"


@pytest.mark.parametrize(("share", "severity"), [(4.9, "note"), (5.1, "warning")])
def test_with_no_remedy_it_takes_five_percent(share, severity):
    assert graded(made_up("a", percent(share), remedies=())) == {"a": severity}
    assert graded(made_up("a", percent(share), tentative=True)) == {"a": severity}


def test_a_nil_cost_is_no_finding_and_an_unknown_one_is_a_note():
    assert graded(made_up("nil", 0), made_up("unknown", None)) == {"unknown": "note"}


def test_a_graph_that_no_step_calls_draws_no_warning():
    graphs = [
        replace(a.graph, run=RunFacts(calls_per_step=n))
        for a, n in zip(program().analyses, (1, 0), strict=True)
    ]
    warm_up = ProgramAnalysis(graphs, {analysis.graph.id: analysis.card for analysis in program().analyses})
    assert graded(made_up("a", percent(50)), on=warm_up) == {"a": "note"}


@pytest.mark.parametrize(
    ("a", "b", "left"),
    [
        (("operation", 200), ("call", 100), "b"),
        (("subgraph", 100), ("call", 200), "a"),
        (("call", 100), ("call", 200), "b"),
        (("call", 100), ("call", 100), "b"),
        (("operation", 100), ("operation", 200), "ab"),
        (("operation", 400), ("subgraph", 100), "ab"),
        (("operation", 100), ("buffer", 100), "ab"),
        ((None, 100), ("subgraph", 200), "ab"),
        (("operation", 100), (None, 200), "ab"),
    ],
    ids=[
        "the larger wins",
        "whichever is costlier",
        "of equals the costlier wins",
        "one of twins stays",
        "a kernel may have two faults",
        "too little is accounted for",
        "a kernel that computes outlives a buffer",
        "one that does not say stays",
        "one that does not say displaces nothing",
    ],
)
def test_which_of_two_findings_at_one_kernel_stays(a, b, left):
    rules = made_up("a", a[1], replaces=a[0]), made_up("b", b[1], replaces=b[0])
    assert set(graded(*rules)) == set(graded(*reversed(rules))) == set(left)


def test_a_finding_that_has_given_way_displaces_no_other():
    small, middle = made_up("small", 600, replaces="operation"), made_up("middle", 250, replaces="kernel")
    assert set(graded(small, middle)) == {"middle"}
    assert set(graded(small, middle, made_up("large", 100, replaces="call"))) == {"small", "large"}


@pytest.mark.parametrize("declared", [{"last_resort": True}, {"yields_to": ("*",)}])
def test_a_rule_of_last_resort_reports_what_the_others_do_not_explain(declared):
    slow = made_up("slow", percent(20), remedies=(), **declared)
    assert graded(slow, made_up("minor", percent(1))) == {"slow": "warning", "minor": "note"}
    assert graded(slow, made_up("major", percent(15), severity="note")) == {"major": "warning"}


def test_only_another_packages_rule_names_those_that_it_gives_way_to():
    assert list(graded(made_up("house", 500, yields_to=("ours",)), made_up("ours", 100))) == ["ours"]
    assert [name for name, each in all_rules().items() if each.yields_to] == []


@pytest.mark.parametrize(
    "declared", [{"last_resort": True}, {"replaces": "operation"}, {"replaces": "subgraph"}]
)
def test_a_wrong_result_neither_displaces_nor_gives_way(declared):
    wrong = made_up("wrong", 500, severity="error", data={"wrong_result": True}, replaces="call")
    assert set(graded(wrong, made_up("speed", 500, **declared))) == {"wrong", "speed"}


@pytest.mark.parametrize("declared", [{"last_resort": True}, {"replaces": "operation"}])
def test_what_is_ignored_does_not_come_back_under_another_name(declared):
    minor, major = (made_up("minor", 500, **declared), {}), (made_up("major", 400, replaces="call"), {})
    assert len(run_rules(program(), [minor]).findings) == 1
    assert run_rules(program(), [minor], ignored_rules=[major]).findings == []
    assert run_rules(program(), [minor, major], [Ignore("major")]).findings == []


def test_a_comment_on_the_line_that_a_finding_names_takes_its_other_places_too():
    @rule("a", scope="program", needs_material_cost=False)
    def check(subject, options):
        places = tuple(
            replace(analysis.at(), user_line=UserLine("absent.py", 1, code))
            for analysis, code in zip(subject.analyses, ("f()  # kernlint: ignore[a]", "g()"), strict=True)
        )
        yield Finding("a", "warning", "high", "estimated", "", "cause", places)

    assert run_rules(program(), [(check, {})], [Comments(())]) == ([], [], 1)


def test_a_rule_that_fails_costs_no_other_finding():
    broken = rule("broken", scope="program")(lambda *_: 1 / 0)
    found, (failure,), _ = run(broken, made_up("fine", 100))
    assert [each.rule for each in found] == ["fine"]
    assert ("the rule broken failed" in failure.reason, failure.loss) == (True, "rule")
