"""The search, on a program that is only a table of figures."""

import json
import math
import re

import pytest

from kernlint.errors import KernlintError
from kernlint.experiment.runs import Run, Sample
from kernlint.experiment.verify import session, variants
from kernlint.experiment.verify.clock import Cancelled, Clock
from kernlint.experiment.verify.trial import Trial
from kernlint.experiment.verify.variants import Variant
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.launch_config import kernel_key
from kernlint.report.verify.summary import conclusion
from tests.rules.test_cases import CASES
from tests.support import analyzed
from tests.verify.fakes import FakeProgram, step, verify

FAST, SMALL, SLOW, IDLE = {"fast": 1}, {"small": 1}, {"slow": 1}, {"idle": 1}
GIB = 1 << 30
TIMES = {"fast": 0.5, "quick": 0.8, "slow": 1.5, "recompute": 1.1, "crawl": 3}
PEAKS = {"small": 0.5, "recompute": 0.6, "crawl": 0.4}


def effects(change, _place):
    time, peak = (math.prod(table.get(name, 1) for name in change.options) for table in (TIMES, PEAKS))
    return {"gpu": 1000 * time, "peak": GIB * peak}


def verdicts(result):
    return {row.title: (row.status, row.time_verdict, row.memory_verdict) for row in result.variants[1:]}


@pytest.fixture(autouse=True)
def no_previews(monkeypatch):
    monkeypatch.setattr(session, "card_for", lambda *_: None)


@pytest.fixture
def propose(monkeypatch):
    """`propose(first, later)`: the names of the settings that the baseline proposes, and then any other."""

    def install(first, later=()):
        rounds = iter([first])

        def proposed(*_):
            return [Variant("remedy", Change({name: 1})) for name in next(rounds, later)]

        monkeypatch.setattr(variants, "proposed", proposed)

    return install


def test_two_starts_screen_combine_look_again_and_confirm(tmp_path, propose):
    propose(["slow", "fast", "small", "idle"], later=["quick"])
    result, launcher = verify(tmp_path, effects)
    assert verdicts(result) == {
        "slow=1": ("measured", "worse", "no change"),
        "fast=1": ("measured", "better", "no change"),
        "small=1": ("measured", "no change", "better"),
        "idle=1": ("measured", "no change", "no change"),
        "fast=1, small=1": ("measured", "better", "better"),
        "fast=1, small=1, quick=1": ("measured", "better", "better"),
    }
    best = result.best_variant
    assert (best.change.options, best.builds_on) == ({**FAST, **SMALL, "quick": 1}, "combined")
    assert (best.confirmation.holds, best.numerics.verdict) == (True, "identical")
    assert best.added_time.ratio.value == pytest.approx(0.8, abs=0.01)
    assert (result.starts, launcher.most_at_once) == (2, 1)


def test_an_addition_that_adds_nothing_is_not_chosen(tmp_path, propose):
    propose(["fast"], later=["idle"])
    assert verify(tmp_path, effects)[0].best == "v1"


def test_sampling_stops_when_a_variant_is_decided(tmp_path):
    result, _ = verify(tmp_path, lambda c, p: {**effects(c, p), "noise": 0.03}, SLOW, IDLE, max_remedies=0)
    assert [len(row.gpu_time_us.samples) for row in result.variants[1:]] == [6, 30]


def test_a_gain_is_sampled_until_its_size_is_known(tmp_path):
    settings = FAST, {"quick": 1}
    result, _ = verify(tmp_path, lambda c, p: {**effects(c, p), "noise": 0.04}, *settings, max_remedies=0)
    large, small = (row.gpu_time_us for row in result.variants[1:3])
    assert len(large.samples) < len(small.samples)
    assert small.ratio.high < 0.85


def test_a_run_that_waits_beside_one_that_works_holds_up_half_of_the_search():
    clock = Clock(None)
    with clock.awaiting("first"):
        with clock.awaiting("second"):
            clock.add_wait(10)
        clock.add_wait(1)
    assert clock.waited == 6


def test_a_step_that_waits_on_its_host_is_judged_by_wall_time(tmp_path, propose):
    def behave(change, place):
        return {**effects(change, place), "host": 100 if "replay" in change.options else 5000}

    propose(["fast", "replay"])
    result, _ = verify(tmp_path, behave)
    faster_kernels = result.variants[1]
    assert (faster_kernels.gpu_time_us.verdict, faster_kernels.time_verdict) == ("better", "no change")
    assert result.best_variant.change.options == {"replay": 1, **FAST}  # which counts once the host keeps up


def test_once_cuda_graphs_win_the_rest_is_tried_on_top_of_them(tmp_path, propose):
    def behave(change, place):
        return {**effects(change, place), "host": 100 if "triton.cudagraphs" in change.options else 5000}

    propose(["triton.cudagraphs", "fast"], later=["fast"])
    result, _ = verify(tmp_path, behave)
    assert list(verdicts(result)) == ["triton.cudagraphs=1", "triton.cudagraphs=1, fast=1"]
    assert result.best == "combined"


def test_a_slow_host_does_not_make_slower_kernels_a_way_to_save_memory(tmp_path):
    result, _ = verify(
        tmp_path, lambda c, p: {**effects(c, p), "host": 5000}, {**SLOW, **SMALL}, max_remedies=0
    )
    assert (result.variants[1].time_verdict, result.best) == ("worse", None)


def test_what_only_the_first_run_holds_is_no_saving(tmp_path):
    result, _ = verify(
        tmp_path, lambda c, p: {"peak": GIB * (0.9 if c and p != "paired" else 1)}, IDLE, max_remedies=0
    )
    assert (result.variants[1].memory_verdict, result.best) == ("no change", None)


def test_previews_reorder_the_proposals_and_drop_those_that_change_nothing(tmp_path, propose, monkeypatch):
    class Ready:
        def __init__(self, *_):
            self.forget = self.close = lambda *_: None

        def ready(self):
            proposed = [Variant("remedy", Change(options)) for options in (SLOW, IDLE, SMALL, FAST)]
            return {variant.key: self.preview(variant) for variant in proposed}

        def preview(self, variant):
            failure = "same code" if variant.change.options == IDLE else None
            predicted = [Sample(effects(variant.change, None)["gpu"])]
            return Trial(variant, "estimated", failure, samples=predicted, controls=[Sample(1000)])

    monkeypatch.setattr(session, "BackgroundPreviews", Ready)
    propose(["slow", "idle", "small", "fast", "b", "c", "d"])
    result, launcher = verify(tmp_path, effects, max_remedies=5)
    order = [title for title, place in launcher.made if place == "paired"]
    assert order[:5] == ["fast=1", "small=1", "slow=1", "b=1", "c=1"]
    assert verdicts(result)["idle=1"][0] == "same code"
    assert result.variants[2].predicted.gpu_time == 0.5


@pytest.mark.parametrize("beside_the_profiler", [1060, 1200], ids=["a little", "clearly"])
def test_a_wall_time_that_rises_only_beside_the_profiler_is_no_loss(tmp_path, beside_the_profiler):
    def behave(change, place):
        return {**effects(change, place), "profiler": beside_the_profiler * bool(change)}

    result, launcher = verify(tmp_path, behave, FAST, max_remedies=0)
    best = result.best_variant
    assert (best.wall_retimed, best.time_verdict, best.confirmation.holds) == (True, "better", True)
    assert best.wall_time_us.ratio.value == pytest.approx(0.5, abs=0.01)
    assert (result.starts, launcher.most_at_once) == (3, 1)
    assert not verify(tmp_path, behave, FAST, max_remedies=0, resume=True)[1].made


@pytest.mark.parametrize("host", [1060, 1200], ids=["a little", "clearly"])
def test_a_wall_time_that_rises_with_no_profiler_yields_to_the_next(tmp_path, propose, host):
    def behave(change, place):
        return {**effects(change, place), "host": host * ("fast" in change.options)}

    propose(["fast", "quick"])
    result, launcher = verify(tmp_path, behave)
    assert result.best_variant.change.options == {"quick": 1}
    assert not any("fast" in title for title, place in launcher.made if place == "compile")
    assert "it pays only on a host that keeps up" in list(conclusion(result))[1]


def test_a_gain_that_the_host_reverses_is_tried_under_cuda_graphs(tmp_path, propose):
    def behave(change, place):
        is_held_up = "fast" in change.options and "triton.cudagraphs" not in change.options
        return {**effects(change, place), "host": 1200 * is_held_up}

    propose(["fast"], later=["idle", "triton.cudagraphs"])
    result, _ = verify(tmp_path, behave)
    assert result.variants[1].time_verdict == "worse"
    assert (result.best_variant.change.options, result.starts) == ({**FAST, "triton.cudagraphs": 1}, 2)


def test_a_step_that_waits_on_its_host_anyway_is_not_timed_again(tmp_path, propose):
    propose(["fast"])
    result, _ = verify(tmp_path, lambda c, p: {**effects(c, p), "host": 6000 if c else 5000})
    assert (result.variants[1].time_verdict, result.best, result.starts) == ("worse", None, 1)


@pytest.mark.parametrize(
    ("figures", "waits"),
    [({"host": 900}, True), ({}, False), ({"gpu": 900, "profiler": 1400}, False)],
    ids=["the gain bares the host", "the host keeps up", "only beside the profiler"],
)
def test_the_second_look_knows_whether_the_best_waits_on_its_host(tmp_path, monkeypatch, figures, waits):
    seen = []

    def proposed(_report, _aim, waits_on_host):
        seen.append(waits_on_host)
        return [Variant("remedy", Change(FAST))]

    def behave(change, place):
        return {**effects(change, place), **figures, **({} if change else {"gpu": 1000})}

    monkeypatch.setattr(variants, "proposed", proposed)
    verify(tmp_path, behave)
    assert seen == [False, waits]


@pytest.mark.parametrize("length", [10**6, 120], ids=["paired", "too short for that"])
def test_one_lucky_process_does_not_outweigh_a_wall_time_that_rose(tmp_path, length):
    def behave(change, place):
        is_lucky = place == "compile" or place.startswith("round-1")
        return {
            **effects(change, place),
            "host": (1000 if is_lucky else 1130 if "round" in place else 1060) * bool(change),
        }

    result, _ = verify(tmp_path, behave, FAST, max_remedies=0, length=length)
    assert (result.variants[1].wall_retimed, result.best) == (True, None)


@pytest.mark.parametrize(("goal", "method"), [("time", "paired"), ("memory", "fresh")])
def test_a_peak_that_pairs_cannot_tell_is_measured_alone_if_it_is_the_goal(tmp_path, propose, goal, method):
    def behave(change, place):
        return {**effects(change, place), **({"peak": None} if place == "paired" else {})}

    propose(["small"])
    result, _ = verify(tmp_path, behave, goal=goal)
    assert (result.variants[1].method, result.best) == (method, "v1" if goal == "memory" else None)
    assert (result.variants[1].peak_bytes is None) == (goal == "time")


@pytest.mark.parametrize(("gain", "is_tried"), [(0.1, True), (0.001, False)])
def test_slow_autotuning_is_tried_if_it_promises_much(tmp_path, monkeypatch, gain, is_tried):
    offers = [Variant("remedy", Change({"max_autotune_gemm": 1}), expected_gain=gain)]
    offers += [Variant("remedy", Change(FAST))]
    monkeypatch.setattr(variants, "proposed", lambda *_: offers)
    monkeypatch.setattr(session, "_SEARCH_SECONDS", (20, 20))
    assert ("max_autotune_gemm=1" in verdicts(verify(tmp_path, effects)[0])) == is_tried


def test_launch_configs_are_not_added_to_a_winner_that_lacks_their_kernels(tmp_path, monkeypatch):
    (kernel,) = (
        k for graph in analyzed("rmsnorm_2048").graphs for k in graph.kernels if k.kind == "mix_order"
    )
    pinned = Change(launch_configs={kernel_key(kernel.source): {"XBLOCK": 2, "num_warps": 8}})
    rounds = iter([[Variant("remedy", Change(FAST)), Variant("remedy", pinned)]])
    monkeypatch.setattr(variants, "proposed", lambda *_: next(rounds, []))

    def behave(change, place):
        code = {"dump": "rmsnorm_2048", "gpu": 900} if change == pinned else {}
        return {**effects(change, place), **code}

    result, _ = verify(tmp_path, behave)
    assert [row.time_verdict for row in result.variants[1:]] == ["better", "better"]


def test_a_search_that_has_found_nothing_goes_on_for_longer(tmp_path, propose):
    propose([*(f"idle{number}" for number in range(12)), "fast"])
    assert verify(tmp_path, effects)[0].best_variant.change.options == FAST


def test_less_gpu_time_is_no_gain_if_the_step_takes_longer(tmp_path):
    result, _ = verify(tmp_path, lambda c, p: {**effects(c, p), "host": 1060 * bool(c)}, FAST, max_remedies=0)
    assert result.best is None
    assert re.match(r"v1 changes GPU time by -(49|50)\.\d% and wall time by \+", list(conclusion(result))[1])


@pytest.mark.parametrize(("host", "is_noted"), [(5000, False), (7000, True)])
def test_a_host_that_is_slower_beside_the_variants_is_noted(tmp_path, monkeypatch, host, is_noted):
    read = FakeProgram.read

    def slowed(program, key):
        program.behaviours[key]["host"] = host if len(program.behaviours) > 1 else 5000
        return read(program, key)

    monkeypatch.setattr(FakeProgram, "read", slowed)
    result, _ = verify(tmp_path, effects, IDLE, max_remedies=0)
    assert any("the baseline's wall time was up to" in note for note in result.notes) == is_noted


@pytest.mark.parametrize(("gpu", "shown"), [(1010, []), (1200, ["1.2 ms"]), (900, ["900 us"])])
def test_a_gpu_whose_speed_drifts_after_the_first_run_is_noted(tmp_path, monkeypatch, gpu, shown):
    read = FakeProgram.read

    def drifted(program, key):
        program.behaviours[key].update(gpu=gpu if len(program.behaviours) > 1 else 1000, noise=0)
        return read(program, key)

    monkeypatch.setattr(FakeProgram, "read", drifted)
    result, _ = verify(tmp_path, effects, IDLE, max_remedies=0)
    assert re.findall(r"was 1 ms at first, and (.+?) in turn", " ".join(result.notes)) == shown


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({}, {"quick": 1}),
        ({"goal": "memory"}, {"recompute": 1, "quick": 1}),
        ({"max_memory": 2 * GIB}, {"quick": 1}),
        ({"max_memory": int(0.7 * GIB)}, {"recompute": 1, "quick": 1}),
        ({"max_memory": int(0.3 * GIB)}, {"crawl": 1, "recompute": 1, "quick": 1}),
        ({"max_memory": int(0.1 * GIB)}, None),
    ],
)
def test_time_is_traded_for_memory_only_on_request(tmp_path, propose, options, best):
    propose(["recompute", "crawl", "quick"])
    chosen = verify(tmp_path, effects, **options)[0].best_variant
    assert (chosen and chosen.change.options) == best


def test_a_short_program_that_fits_the_memory_limit_takes_no_slower_variant(tmp_path):
    result, _ = verify(tmp_path, effects, SLOW, length=11, max_remedies=0, max_memory=2 * GIB)
    assert (result.variants[1].time_verdict, result.best) == ("worse", None)


def test_stopping_while_the_baseline_is_analysed_keeps_its_measurement(tmp_path, monkeypatch):
    def cancel(*_):
        raise Cancelled

    monkeypatch.setattr(variants, "proposed", cancel)
    result, _ = verify(tmp_path, effects)
    assert result.stopped and (result.baseline.status, result.step) == ("measured", "one optimizer step")


def test_batches_of_varying_size_neither_hide_nor_make_a_change(tmp_path):
    def behave(change, place):
        return {**effects(change, place), "sizes": [20, 100, 170, 400]}

    quick, idle = verify(tmp_path, behave, {"quick": 1}, IDLE, max_remedies=0)[0].variants[1:3]
    assert quick.gpu_time_us.ratio.value == pytest.approx(0.8, abs=0.01)
    assert (quick.time_verdict, idle.time_verdict) == ("better", "no change")


def test_a_gain_that_fresh_processes_do_not_repeat_yields_to_the_next(tmp_path, propose):
    def behave(change, place):
        return {} if "fast" in change.options and place != "paired" else effects(change, place)

    propose(["fast", "quick"])
    result, _ = verify(tmp_path, behave)
    assert result.best_variant.change.options == {"quick": 1}
    confirmations = {row.id: (row.confirmation.holds, row.runs) for row in result.variants[1:]}
    assert confirmations == {"combined": (False, 3), "v1": (False, 1), "v2": (True, 1)}


@pytest.mark.parametrize(("exact", "verdict"), [(2, "different"), (2.5, "within tolerance")])
def test_other_results_are_held_against_higher_precision(tmp_path, exact, verdict):
    def behave(change, place):
        output = exact if place == "widened" else 2.1 if change else 2
        return {**effects(change, place), "record": {"calls": step(output=(1, output))}}

    result, _ = verify(tmp_path, behave, FAST, max_remedies=0)
    assert result.variants[1].numerics.verdict == verdict
    assert "a run in higher precision" in result.variants[1].numerics.detail
    assert (result.changed_results, result.best) == (
        (True, None) if verdict == "different" else (False, "v1")
    )


def test_other_rounding_stands_in_for_a_precision_that_does_not_fit(tmp_path):
    def behave(change, place):
        if place == "widened":
            return Run(1, "log", failure="out of memory")
        return {
            "record": {"calls": step(output=(1, 1.9 if place == "reference" else 2 + 0.1 * bool(change)))}
        }

    numerics = verify(tmp_path, behave, FAST, max_remedies=0)[0].variants[1].numerics
    assert (numerics.verdict, "rounds as eager" in numerics.detail) == ("within tolerance", True)


def test_the_same_code_is_not_timed_unless_it_may_run_differently(tmp_path):
    result, _ = verify(
        tmp_path, lambda *_: {"code": "same"}, FAST, {"triton.cudagraphs": True}, max_remedies=0
    )
    assert [(row.status, row.code_changed) for row in result.variants[1:]] == [
        ("same code", False),
        ("measured", False),
    ]


def test_a_dumps_remedies_are_tried_and_its_finding_is_seen_to_go(tmp_path):
    def behave(change, _place):
        if "triton.mix_order_reduction_split_size" in change.options:
            return {"dump": "tall_rmsnorm_8192.split_32", "gpu": 3290}
        return {"dump": "tall_rmsnorm_8192", "gpu": 35000}

    result, _ = verify(tmp_path, behave)
    assert list(result.best_variant.change.options) == ["triton.mix_order_reduction_split_size"]
    assert "mix-order-overfusion" in [finding.rule for finding in result.best_variant.findings_gone]
    assert len({row.title for row in result.variants}) == len(result.variants)


def test_a_finding_is_not_gone_because_the_variant_saw_other_batches(tmp_path, propose):
    def behave(change, _place):
        return {"dump": "rmsnorm_2048" if change else "tall_rmsnorm_8192", "sizes": [50, 100]}

    propose(["idle"])
    assert verify(tmp_path, behave)[0].variants[1].findings_gone == ()


@pytest.mark.parametrize(
    ("setting", "version", "change"),
    [
        ({"triton.mix_order_reduction_max_reads": 10}, "2.11.0+cu130", Change(max_reads=10)),
        ({"triton.mix_order_reduction_max_reads": 10}, "2.13.0", None),
        ({"aten": ["index_add", "index_put"]}, "2.13.0", Change(aten=("index_add", "index_put"))),
    ],
)
def test_set_reaches_what_torch_has_no_option_for(tmp_path, setting, version, change):
    result, _ = verify(tmp_path, lambda *_: {"record": {"torch_version": version}}, setting, max_remedies=0)
    stored = result.variants[1].change
    assert (stored.options, stored.fix) == (({}, change.to_document()) if change else (setting, None))


def test_a_setting_that_was_overridden_is_not_applied(tmp_path):
    record = {"overridden": ("a backward graph had fast=0",)}
    row = verify(tmp_path, lambda change, _: {"record": record} if change else {}, FAST)[0].variants[1]
    assert (row.time_verdict, row.took_effect, "backward graph" in row.detail) == ("not applied", False, True)


@pytest.mark.parametrize(
    ("unmatched", "status"), [(("store=cos", "store=sin"), "not applied"), (("store=cos",), "measured")]
)
def test_an_edit_that_matches_nothing_is_named(tmp_path, unmatched, status):
    def behave(change, _place):
        return {"record": {"unmatched": unmatched}} if change else {}

    row = verify(tmp_path, behave, {"store": ["cos", "sin"]}, max_remedies=0)[0].variants[1]
    assert (row.status, row.detail) == (status, f"nothing that was compiled matched {', '.join(unmatched)}")


def test_a_crash_costs_one_start_and_spares_the_rest(tmp_path, propose):
    def behave(change, place):
        return Run(1, "log", failure="crashed") if "slow" in change.options else effects(change, place)

    propose(["slow", "fast"])
    result, _ = verify(tmp_path, behave)
    assert (result.variants[1].status, result.best, result.starts) == ("crashed", "v2", 3)


@pytest.mark.parametrize(
    "beside_the_baseline", [Run(1, "log", failure="out of memory"), {"record": {"graphs_lowered": 0}}]
)
def test_what_cannot_run_beside_the_baseline_gets_processes_of_its_own(tmp_path, beside_the_baseline):
    def behave(change, place):
        return beside_the_baseline if place == "paired" else effects(change, place)

    result, launcher = verify(tmp_path, behave, FAST, max_remedies=0)
    assert (result.best, result.best_variant.method, result.best_variant.runs) == ("v1", "fresh", 3)
    assert launcher.most_at_once == 1


def test_a_program_that_ends_is_started_again(tmp_path, propose):
    propose(["slow", "idle", "quick", "fast"])
    result, _ = verify(tmp_path, effects, length=100)
    assert {(row.status, row.method) for row in result.variants[1:]} == {("measured", "paired")}


def test_a_short_program_gets_fewer_timed_steps_or_an_error(tmp_path):
    result, _ = verify(tmp_path, effects, FAST, length=11, max_remedies=0)
    assert (result.timed_steps, result.best) == (3, "v1")
    with pytest.raises(KernlintError, match="ended after step 4"):
        verify(tmp_path, effects, length=4)


def test_a_short_budget_goes_to_the_most_promising_and_ends_with_a_confirmed_answer(tmp_path, propose):
    propose(["quick", "slow", "fast", "small"])
    result, _ = verify(tmp_path, effects, budget=44.0)
    assert (list(verdicts(result)), result.best_variant.confirmation.holds) == (["quick=1", "slow=1"], True)
    assert "Left to try" in result.notes[0] and "fast=1" in result.notes[0]


def with_a_slow_trial(change, place):
    is_slow = "small" in change.options and place == "paired"
    return {**effects(change, place), "more_seconds": 100 * is_slow}


def test_a_trial_that_overruns_leaves_time_to_confirm_the_gain(tmp_path, propose):
    propose(["quick", "small"])
    result, launcher = verify(tmp_path, with_a_slow_trial, budget=70.0)
    best = result.best_variant
    assert (best.title, best.confirmation.holds, best.numerics.verdict) == ("quick=1", True, "identical")
    assert (result.stopped, result.variants[2].status, launcher.most_at_once) == ("budget", "unfinished", 1)


def test_a_trial_gets_the_whole_budget_while_there_is_no_gain_to_confirm(tmp_path, propose):
    propose(["slow", "small"])
    result, _ = verify(tmp_path, with_a_slow_trial, budget=127.0)
    assert result.best_variant.title == "small=1"


@pytest.mark.parametrize("budget", [1.0, 16.0, 24.0, 44.0])
def test_resuming_repeats_nothing_and_ends_the_same(tmp_path, budget):
    whole, _ = verify(tmp_path / "whole", effects, FAST, SMALL, max_remedies=0)
    part, first = verify(tmp_path, effects, FAST, SMALL, max_remedies=0, budget=budget)
    resumed, second = verify(tmp_path, effects, FAST, SMALL, max_remedies=0, resume=True)
    assert part.stopped == "budget"
    assert (verdicts(resumed), resumed.best) == (verdicts(whole), "combined")
    assert not {run for run in first.made if run[1] != "paired"} & set(second.made)


def test_resuming_may_ask_for_what_was_a_combination(tmp_path):
    verify(tmp_path, effects, FAST, SMALL, max_remedies=0)
    result, _ = verify(tmp_path, effects, {**FAST, **SMALL}, max_remedies=0, resume=True)
    assert result.best_variant.gpu_time_us.ratio.value == pytest.approx(0.5, abs=0.01)


def test_rounds_are_made_as_asked_and_resuming_adds_only_the_new(tmp_path):
    verify(tmp_path, effects, FAST, rounds=3, max_remedies=0)
    result, _ = verify(tmp_path, effects, FAST, rounds=4, max_remedies=0, resume=True)
    assert (result.starts, result.variants[1].runs) == (2, 4)


def test_a_work_folder_of_another_version_is_used_afresh_and_never_resumed(tmp_path):
    (tmp_path / "work").mkdir()
    state = {"format": "kernlint-verify-state", "version": 1, "identity": {}, "stages": []}
    (tmp_path / "work" / "state.json").write_text(json.dumps(state))
    with pytest.raises(KernlintError, match="from another version of kernlint. Leave out --resume"):
        verify(tmp_path, effects, resume=True)
    assert verify(tmp_path, effects, FAST)[0].best == "v1"


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "work" / "variants").mkdir(parents=True)
    with pytest.raises(KernlintError, match="holds other files"):
        verify(tmp_path, effects)
    assert (tmp_path / "work" / "variants").exists()


def test_a_variant_whose_own_code_is_wrong_is_never_chosen(tmp_path):
    [case] = [case for case in CASES if case["rule"] == "out-of-bounds"][:1]

    def behave(change, place):
        return {**effects(change, place), "dump": case["fires_on" if change else "quiet_on"]}

    result, _ = verify(tmp_path, behave, FAST, max_remedies=0)
    assert (result.best, result.variants[1].time_verdict) == (None, "better")
    assert any("v1 is not safe" in line and "out-of-bounds" in line for line in conclusion(result))


def test_freezing_is_named_and_never_tried_unasked(tmp_path):
    result, launcher = verify(tmp_path, lambda *_: {"dump": "bert_serve"}, max_remedies=16)
    assert launcher.made and not any("freezing" in title for title, _ in launcher.made)
    assert any("--set freezing=True" in note for note in result.notes)
