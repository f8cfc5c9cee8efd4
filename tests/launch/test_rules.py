import re
from dataclasses import replace

import pytest

import kernlint
from kernlint.analysis.cards import CARDS
from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.trace.join import GraphProfile
from kernlint.engine.registry import choose_rules
from kernlint.inductor import features
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.releases import stated_release
from kernlint.inductor.settings import MAX_READS, MIX_ORDER, SPLIT_SIZE
from kernlint.model.config import Resources
from tests.launch.support import graphs
from tests.support import analyzed, dump, dump_text, trace, truth

MIX = "mix-order-overfusion"
TALL = "tall_rmsnorm_8192"


def found(report, rule):
    assert not report.skipped
    return [finding for finding in report.findings if finding.rule == rule]


def settings(finding):
    return {name: value for remedy in finding.remedies for name, value in (remedy.options or {}).items()}


def as_compiled(name, kind, rule, registers, words=0, shared=0, warps=None, measured_us=None):
    """What a rule says of a dump's first kernel of a kind, had its candidates compiled to these figures."""
    graph, kernel = next((g, k) for g in graphs(name) for k in g.kernels if k.kind == kind)
    if warps:
        config = {**candidate_configs(kernel, graph.release)[0].blocks, "num_warps": warps, "num_stages": 1}
        kernel = replace(kernel, heuristic="fixed_config", options={**kernel.options, "config": config})
    graph = replace(graph, kernels=(kernel,))
    result = Resources(registers, words, shared, "compiled")
    known = {(kernel.digest, config): result for config in candidate_configs(kernel, graph.release)}
    steps = [index for index, step in enumerate(graph.steps) if getattr(step, "kernel", None) == kernel.name]
    profile = GraphProfile(1, library_us={step: [measured_us] for step in steps}) if measured_us else None
    ((declared, options),) = choose_rules([rule], (), {})
    return list(declared.check(GraphAnalysis(graph, CARDS["h200"], known, profile), options))


def test_a_kernel_with_four_loads_can_spill():
    (finding,) = found(analyzed(TALL), MIX)
    assert (finding.severity, finding.confidence, finding.evidence) == ("warning", "high", "estimated")
    assert finding.details[0] == "RSPLIT loop: 4 loads, 1 accumulator, 4 x 8192 values over 256 threads"
    assert finding.remedies[0].config.blocks["XBLOCK"] < 4
    assert settings(finding).keys() == {SPLIT_SIZE, MIX_ORDER}
    assert settings(finding)[SPLIT_SIZE] in (32, 64)  # on an H200, neither spills
    assert "needs torch 2.13; this dump is from 2.11" in finding.not_remedies[0]


@pytest.mark.parametrize(
    "name",
    [
        f"{TALL}.split_32",
        "rmsnorm_2048",
        "decoder_768",
        "tall_rmsnorm_4096",
        "shared_norm_1024x4.max_reads_10",
    ]
    + [
        "torch_2.13/shared_norm_1024x4",
        "torch_2.16/shared_norm_1024x4",
        "torch_2.13/decoder_gated_2",
        "hf_llama",
    ],
)
def test_healthy_kernels_are_left_alone(name):
    rules = (MIX, "register-spill", "occupancy-cliff", "shared-memory-overflow")
    assert [finding for rule in rules for finding in found(analyzed(name), rule)] == []


def test_of_twelve_kernels_with_many_loads_the_three_that_spill_are_named():
    findings = found(analyzed("decoder_recurrent"), MIX)
    named = {place.kernel for finding in findings for place in finding.occurrences}
    spilled = {k["name"] for k in truth("decoder_recurrent")["kernels"] if k["chosen"]["n_spills"] > 16}
    assert spilled <= named
    assert len(named) <= len(spilled) + 1
    assert findings[0].data["rsplit_loop_loads"] == 22
    assert "a smaller mix_order_reduction_split_size leaves XBLOCK at 4" in findings[0].not_remedies


@pytest.mark.parametrize("release", ["2.13", "2.16"])
def test_later_releases_get_their_own_remedies(release):
    (grown,) = found(analyzed(f"torch_{release}/shared_norm_1024x4.max_reads_0"), MIX)
    assert settings(grown)[MAX_READS] == 10
    tall = analyzed(f"torch_{release}/{TALL}")
    (pair,) = found(tall, MIX)
    assert MAX_READS not in settings(pair)
    assert any("falls back" in detail for detail in pair.details)
    assert not found(tall, "shared-memory-overflow")


def test_a_trace_gives_the_cost():
    (finding,) = found(kernlint.analyze(dump(TALL), profile=trace(TALL)), MIX)
    assert finding.cost.evidence == "measured"
    assert finding.cost.time_us == pytest.approx(33916 - 1807, rel=0.02)  # against the retuned kernel


@pytest.mark.parametrize(("cap", "count"), [(3, 1), (4, 0)])
def test_max_loads_flags_on_the_count_alone(cap, count):
    report = kernlint.analyze(dump("rmsnorm_2048"), options={MIX: {"max-loads": cap}})
    assert len(found(report, MIX)) == count


def test_a_kernel_that_is_still_to_be_tuned_is_only_a_note(tmp_path):
    log = tmp_path / "tuned.log"
    log.write_text(
        dump_text(TALL).replace("'store_cubin'", "'coordinate_descent_tuning': True, 'store_cubin'")
    )
    (finding,) = found(kernlint.analyze(log), MIX)
    assert (finding.severity, finding.confidence) == ("note", "low")


def test_a_persistent_reduction_on_one_warp_spills():
    (finding,) = found(analyzed("shared_norm_1024x4.no_mix_order"), "register-spill")
    assert finding.severity == "warning"
    assert finding.remedies[0].config.num_warps > 1
    assert {"triton.persistent_reductions", "max_autotune_pointwise"} <= set(settings(finding))


@pytest.mark.parametrize(("words", "count"), [(8, 0), (24, 1)])
def test_a_template_is_judged_by_its_compiled_spill(words, count):
    findings = as_compiled("flex", "template", "register-spill", 255, words)
    assert [(f.evidence, f.remedies[0].kind) for f in findings] == [("compiled", "source")] * count


@pytest.mark.parametrize(
    ("registers", "measured_us", "severities"),
    [(64, None, []), (66, None, ["note"]), (100, None, []), (66, 3600, ["warning"]), (66, 1850, [])],
)
def test_an_occupancy_cliff_is_a_note_until_measured(registers, measured_us, severities):
    findings = as_compiled(TALL, "mix_order", "occupancy-cliff", registers, warps=16, measured_us=measured_us)
    assert [finding.severity for finding in findings] == severities
    assert all("holds 1 block; at 64 it would hold 2" in finding.message for finding in findings)


def test_a_short_kernel_has_no_cliff():
    assert as_compiled(TALL, "pointwise", "occupancy-cliff", 66, warps=16) == []


def test_a_pipeline_that_does_not_fit_fails_on_torch_2_10():
    report = kernlint.analyze(dump(TALL), torch="2.10")
    (finding,) = found(report, "shared-memory-overflow")
    assert finding.severity == "error"
    assert "288 KiB of shared memory; the card allows 227 KiB" in finding.message
    assert settings(finding) == {MIX_ORDER: False}
    assert "allow_multi_stages needs torch 2.11" in finding.not_remedies[0]
    assert not found(report, MIX)


def test_a_pipeline_that_is_dropped_is_a_note(tmp_path):
    log = tmp_path / "split_32.log"
    log.write_text(dump_text(f"torch_2.13/{TALL}").replace("'RSPLIT_SIZE': 128", "'RSPLIT_SIZE': 64"))
    assert not found(kernlint.analyze(log, gpu="h100"), "shared-memory-overflow")
    (finding,) = found(kernlint.analyze(log, gpu="l4"), "shared-memory-overflow")
    assert finding.severity == "note"


def test_only_an_estimate_far_over_the_budget_says_that_its_cost_may_be_low():
    def hedged(**options):
        report = kernlint.analyze(dump("tall_rmsnorm_8192"), **options)
        return any("chance that nearly everything spills" in line for line in report.findings[0].details)

    assert hedged() and not hedged(profile=trace("tall_rmsnorm_8192"))


def test_only_a_config_with_room_is_said_to_fit_and_the_roomiest_is_first():
    for name in (TALL, "decoder_recurrent"):
        for finding in found(analyzed(name), MIX):
            summaries = [remedy.summary for remedy in finding.remedies if remedy.kind == "launch_config"]
            counts = [re.search(r"(\d+) of (\d+) registers", summary) for summary in summaries]
            shares = [int(count[1]) / int(count[2]) for count in counts]
            assert shares == sorted(shares) and shares[0] <= 0.8
            assert [" fits:" in summary for summary in summaries] == [share <= 0.8 for share in shares]


def test_a_later_release_is_a_remedy_only_for_an_earlier_dump():
    assert (
        "torch 2.15 or later"
        in features.upgrade(features.SCALAR_ACCUMULATORS, stated_release("2.11")).summary
    )
    assert features.upgrade(features.SCALAR_ACCUMULATORS, stated_release("2.16")) is None
