"""Rewrites in the search, and its deadline, on a program that is only a table of figures."""

import math
from dataclasses import replace

import pytest

from kernlint.experiment.runs import Run
from kernlint.experiment.verify import session, variants
from kernlint.experiment.verify.result import change_of
from kernlint.experiment.verify.variants import Variant
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import REWRITES, Rewrite
from kernlint.remedy.proposals.ranking import ranked_proposals
from tests.support import analyzed
from tests.verify.fakes import SECONDS_TO_COMPILE, SECONDS_TO_START, step, tensor, verify

EVERY, LOSS, ATTENTION = Change(rewrite=REWRITES), Change(rewrite="loss"), Change(rewrite="attention")
TIMES = {"rewrite=loss": 0.8, "rewrite=attention": 0.9, "options=quick": 0.9}


def effects(change, _place):
    """Only two of the rewrites match."""
    names = [f"{edit.keyword}={edit.target}" for edit in change]
    unmatched = tuple(edit.name for edit in change.of(Rewrite) if edit.name not in TIMES)
    return {"gpu": 1000 * math.prod(TIMES.get(name, 1) for name in names), "record": {"unmatched": unmatched}}


@pytest.fixture(autouse=True)
def proposals(monkeypatch):
    changes = [EVERY, Change(rewrite="matmul"), LOSS, ATTENTION, Change({"quick": 1})]
    monkeypatch.setattr(session, "card_for", lambda *_: None)
    monkeypatch.setattr(variants, "proposed", lambda *_: [Variant("remedy", each) for each in changes])
    return changes


def titles(result):
    return [row.title for row in result.variants[1:]]


@pytest.mark.parametrize("name", ["llama_train", "deberta_train", "swin_train", "kinds/int8_decode"])
def test_every_rewrite_at_once_is_the_first_trial(name):
    report = analyzed(name)
    assert ranked_proposals(report.program, report.findings)[0].change == EVERY


@pytest.mark.parametrize("name", ["style_serve", "vae_serve"])
def test_a_larger_gain_goes_before_the_rewrites(name):
    report = analyzed(name)
    assert [each.change for each in ranked_proposals(report.program, report.findings)].index(EVERY) > 0


def test_the_result_names_those_that_matched_and_the_rest_goes_on_top(tmp_path):
    result, _ = verify(tmp_path, effects)
    assert titles(result) == ["rewrite=attention,loss", "rewrite=attention,loss, quick=1"]
    assert change_of(result.best_variant) == LOSS | ATTENTION | Change({"quick": 1})
    assert [text.partition(":")[0] for text in result.best_variant.conditions] == [str(ATTENTION), str(LOSS)]
    assert (result.variants[1].detail, result.notes) == (None, ())


def test_a_rewrite_that_was_asked_for_is_named_if_it_matches_nothing(tmp_path):
    result, _ = verify(
        tmp_path, effects, {"rewrite": ["loss", "matmul"]}, {"rewrite": ["scatter"]}, max_remedies=0
    )
    partly, idle = result.variants[1:]
    assert (partly.title, partly.status, idle.status) == ("rewrite=loss,matmul", "measured", "not applied")
    assert partly.detail == "nothing that was compiled matched rewrite=matmul"


def test_where_together_they_lose_those_that_matched_are_tried_alone(tmp_path):
    def behave(change, place):
        return {**effects(change, place), **({"gpu": 1500} if not ATTENTION - change else {})}

    result, _ = verify(tmp_path, behave)
    assert titles(result)[:3] == ["rewrite=attention,loss", "rewrite=loss", "rewrite=loss, quick=1"]
    assert result.best == "combined"


def test_where_together_they_change_the_results_the_search_goes_on(tmp_path):
    def behave(change, place):
        figures = effects(change, place)
        figures["record"] |= {"calls": step(gradients=((3, 9),))} if not ATTENTION - change else {}
        return figures

    result, _ = verify(tmp_path, behave)
    assert result.changed_results
    assert (result.best_variant.title, result.best_variant.numerics.verdict) == ("rewrite=loss", "identical")


@pytest.mark.parametrize(
    ("without_dropout", "verdict"),
    [((3, 4.00001), "within tolerance"), ((3, 9), "different"), (None, "not checked")],
)
def test_a_rewrite_that_draws_other_numbers_is_compared_without_dropout(tmp_path, without_dropout, verdict):
    def behave(change, place):
        gradient = (3, 4) if not change else without_dropout if "dropout" in place else (4, 3)
        if gradient is None:
            return Run(1, "log", failure="crashed", detail="exit status 1")
        return {"record": {"has_dropout": True, "calls": step(gradients=(gradient,))}}

    result, _ = verify(tmp_path, behave, {"rewrite": ["attention"]}, max_remedies=0)
    numerics = result.variants[1].numerics
    assert (numerics.verdict, "dropout off" in numerics.detail) == (verdict, True)


@pytest.mark.parametrize(("gradient", "verdict"), [((3, 4), "identical"), ((3, 9), "different")])
def test_a_rewrite_that_joins_two_graphs_is_held_against_the_joined_one(tmp_path, gradient, verdict):
    def behave(change, place):
        if place == "compile" and not change:
            return {"record": {"calls": step(output=(1, 2, 3)) + step()}}
        return {"record": {"calls": step(gradients=(gradient if change else (3, 4),))}}

    result, _ = verify(tmp_path, behave, {"rewrite": ["loss"]}, max_remedies=0)
    assert result.variants[1].numerics.verdict == verdict


def test_new_nans_under_dropout_are_not_explained_away(tmp_path):
    def behave(change, place):
        calls = step(output=(1, 2))
        if change and "dropout" not in place:
            calls = (replace(calls[0], results=(tensor(1, 0, not_finite=1),)), calls[1])
        return {"record": {"has_dropout": True, "calls": calls}}

    result, _ = verify(tmp_path, behave, {"rewrite": ["attention"]}, max_remedies=0)
    assert result.variants[1].numerics.verdict == "different"


@pytest.mark.parametrize("first", [LOSS, Change({"idle": 1})])
def test_by_default_it_ends_within_five_minutes_whatever_a_trial_does(tmp_path, proposals, first):
    def behave(change, place):
        return {**effects(change, place), "more_seconds": 400 * ("endless" in change.options)}

    proposals[:] = [first, Change({"endless": 1})]
    result, launcher = verify(tmp_path, behave)
    assert launcher.clock.seconds <= SECONDS_TO_START + SECONDS_TO_COMPILE + 300
    assert (result.stopped, result.variants[2].status) == ("budget", "unfinished")
    assert "--budget gives it longer" in result.notes[0]
    assert (result.best_variant and result.best_variant.confirmation.holds) == (
        True if first == LOSS else None
    )
    assert verify(tmp_path, behave, max_remedies=2)[0].stopped is None
