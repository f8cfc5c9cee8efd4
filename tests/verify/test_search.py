"""The search and its choice, on recorded trials. Nothing is started, and no clock runs."""

from dataclasses import replace

import pytest

from kernlint.experiment.verify import choice
from kernlint.experiment.verify.scores import Score
from kernlint.experiment.verify.search import Budget, History, Limits, next_check, next_trial
from kernlint.experiment.verify.variants import Stage, Variant
from kernlint.probe.changes.change import Change
from tests.verify.recorded import result_of, scores_of

AMPLE = Budget(1000, first_guess=5)


def replay(name, budget=AMPLE, limits=Limits(), **changed):  # noqa: B008
    """The tasks that the search asks for, when each gets its recorded answer."""
    recorded = scores_of(result_of(name))
    recorded |= {id_: replace(recorded[id_], **fields) for id_, fields in changed.items()}
    answers = {score.variant.key: score for score in recorded.values()}
    proposals = {"baseline": [score.variant for score in recorded.values() if not score.variant.parent]}
    scores, tasks = {}, []
    while task := next_trial(History([*scores.values()], proposals), limits, budget):
        tasks.append(task)
        variant, answer = (
            task.variant,
            answers.get(task.variant.key) or Score(task.variant, "crashed", seconds=1),
        )
        if task.action == "try":
            scores[variant.id] = replace(
                answer, variant=variant, code=None, ran_alone=False, confirmation=None
            )
            budget = budget._replace(seconds=budget.seconds - answer.seconds)
        elif task.action == "analyze":
            scores[variant.id] = replace(scores[variant.id], code=answer.code)
        else:
            proposals[variant.id] = []
    return tasks, [*scores.values()]


def tried(tasks):
    return [(task.variant.id, task.variant.title) for task in tasks if task.action == "try"]


def test_a_search_on_a_gpu_is_repeated_trial_for_trial():
    tasks, scores = replay("style_serve")
    assert tried(tasks) == [(row.id, row.title) for row in result_of("style_serve").variants[1:]]
    assert [score.variant.id for score in choice.winners(scores)] == ["combined", "v1", "v2"]
    action, variant = next_check(scores, choice.Goal(), waits_on_host=False)
    assert (action, variant.id) == ("confirm", "combined")


def test_no_trial_alone_waits_for_an_analysis_and_no_combination_comes_before_one():
    actions = [task.action for task in replay("style_serve")[0]]
    assert actions == ["try"] * 4 + ["analyze"] * 4 + ["try", "analyze", "propose"]


def test_a_confirmed_choice_ends_the_search():
    assert next_check([*scores_of(result_of("style_serve")).values()], choice.Goal(), False) is None


@pytest.mark.parametrize(("seconds", "count"), [(1, 1), (34, 2), (1000, 5)])
def test_a_budget_that_the_user_set_leaves_out_autotuning_and_then_the_rest(seconds, count):
    titles = [title for _, title in tried(replay("style_serve", Budget(seconds, 5, is_binding=True))[0])]
    assert ("max_autotune_gemm=True" in titles) == (seconds >= 35)
    assert len(titles) >= count and (seconds > 1 or titles == ["layout_optimization=False"])


def test_an_unsafe_winner_is_neither_built_on_nor_chosen():
    unsafe = scores_of(result_of("style_serve"))["v1"].code._replace(unsafe="it overruns a buffer")
    tasks, scores = replay("style_serve", v1={"code": unsafe})
    assert len(tried(tasks)) == 4 and [score.variant.id for score in choice.winners(scores)] == ["v2"]


def test_trials_go_side_by_side_only_while_they_are_alone():
    *alone, _ = scores_of(result_of("style_serve")).values()
    proposals = {"baseline": [score.variant for score in alone]}
    alone = [replace(score, variant=replace(score.variant, stage=Stage.ALONE)) for score in alone]

    def after(scores):
        return next_trial(History(scores, proposals), Limits(workers=2), AMPLE)

    assert after([Score(alone[0].variant)]).variant.id == "v2"
    assert after([*alone[:3], Score(alone[3].variant)]) is None
    assert after(alone).variant.id == "combined"


@pytest.fixture
def decoder():
    """Three kernels of an 85 ms step spill. Curing them gains under 1 ms."""
    return scores_of(result_of("decoder_recurrent"))


def with_verdict(score, **verdicts):
    found = score.comparison
    changed = {name: replace(getattr(found, name), verdict=verdict) for name, verdict in verdicts.items()}
    return replace(score, comparison=found._replace(**changed))


def test_a_cure_that_shows_only_in_the_kernels_is_chosen(decoder):
    best = choice.winners([*decoder.values()])[0]
    assert (best.variant.title, best.comparison.time_verdict) == (
        "XBLOCK=2 num_warps=2 for 3 kernels",
        "no change",
    )


def test_only_a_change_that_may_move_work_must_show_in_gpu_time(decoder):
    pinned, gpu = decoder["v2"], decoder["v2"].comparison.gpu
    setting = Variant("remedy", Change({"triton.mix_order_reduction": False}))
    slower = pinned.comparison._replace(gpu=replace(gpu, ratio=replace(gpu.ratio, value=1.004)))
    assert choice.winners([replace(pinned, variant=setting)])
    for noisy in (replace(pinned, comparison=slower), with_verdict(pinned, gpu="inconclusive")):
        assert choice.winners([noisy]) and not choice.winners([replace(noisy, variant=setting)])


def test_faster_kernels_alone_are_no_win(decoder):
    best = decoder["v2"]
    doubts = [
        with_verdict(best, kernel="inconclusive"),
        with_verdict(best, gpu="worse"),
        with_verdict(best, peak="worse"),
        replace(best, code=best.code._replace(findings_gone=())),
        replace(best, code=best.code._replace(findings_new=best.code.findings_gone)),
    ]
    assert [doubt for doubt in doubts if choice.winners([doubt])] == []


@pytest.mark.parametrize("quantity", ["gpu", "peak"])
def test_a_gain_in_the_step_or_in_memory_comes_before_one_in_the_kernels(decoder, quantity):
    assert (
        choice.winners([decoder["v2"], with_verdict(decoder["v3"], **{quantity: "better"})])[0].variant.id
        == "v3"
    )
