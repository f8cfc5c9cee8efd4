from dataclasses import replace

import pytest

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.inductor.settings import MAX_READS, MIX_ORDER, SPLIT_SIZE
from kernlint.model.config import LaunchConfig
from kernlint.model.finding import Cost, Finding, Occurrence, Remedy
from kernlint.model.graph import Call
from kernlint.model.run import RunFacts, UserLine
from kernlint.probe.changes.change import Change
from kernlint.remedy.knobs import offer
from kernlint.remedy.proposals.findings import for_findings
from kernlint.remedy.recommend import captured_sites, recommend
from tests.support import analyzed, dump

SMALLER = Remedy("launch_config", "smaller", config=LaunchConfig({"XBLOCK": 1, "RSPLIT_SIZE": 128}, 8))
TABLE = {"XBLOCK": 1, "num_warps": 8}


def recommended(findings, graph):
    return recommend(findings, ProgramAnalysis([graph], {graph.id: None}))


def option(name, value):
    return Remedy("option", name, Change({name: value}))


@pytest.fixture
def graph():
    """It has two mix-order kernels, the first with 11 loads."""
    return next(graph for graph in analyzed("shared_norm_1024x4").graphs if graph.phase == "backward")


def finding(graph, *remedies, rule="spill", kernel=0):
    kernels = [kernel for kernel in graph.kernels if kernel.kind == "mix_order"]
    place = Occurrence(graph.id, kernels[kernel].location, kernels[kernel].name)
    return Finding(rule, "warning", "high", "estimated", "message", "cause", (place,), remedies=remedies)


def test_proposals_are_distinct_and_launch_configs_go_together(graph):
    remedies = SMALLER, option(SPLIT_SIZE, 32), option(MIX_ORDER, False)
    refused = (offer({MAX_READS: 10}, "split it", graph.release), "a plain string")
    findings = [replace(finding(graph, *remedies, kernel=at), not_remedies=refused) for at in (0, 1)]
    together, split, limit, off = for_findings(findings, [graph])
    assert [edit.value for edit in together.change] == [TABLE, TABLE]
    assert (split.change, len(split.findings)) == (Change({SPLIT_SIZE: 32}), 2)
    assert (limit.change, off.change) == (Change(max_reads=10), Change({MIX_ORDER: False}))


def test_a_release_with_the_read_limit_gets_no_emulation():
    capped = {"mix-order-overfusion": {"max-loads": 10}}
    report = kernlint.analyze(dump("torch_2.13/shared_norm_1024x4.max_reads_0"), options=capped)
    fixes = [proposal.change for proposal in for_findings(report.findings, report.graphs)]
    assert any(MAX_READS in fix.options for fix in fixes)
    assert not any("max_reads" in fix.apply_keywords for fix in fixes)


def test_a_setting_that_is_absent_or_in_force_is_not_offered(graph):
    graph = replace(graph, run=RunFacts(settings={SPLIT_SIZE: 32}))
    flagged = finding(graph, option(MAX_READS, 8), option(SPLIT_SIZE, 32), rule="third-party")
    assert for_findings([flagged], [graph]) == []


def test_a_plain_setting_is_preferred_only_where_it_does_the_same():
    tall, decoder = analyzed("tall_rmsnorm_8192"), analyzed("decoder_recurrent")
    assert recommend(tall.findings, tall.program).change == Change({SPLIT_SIZE: 32})
    spills = [finding for finding in decoder.findings if finding.rule == "mix-order-overfusion"]
    fix = recommend(spills, decoder.program).change  # a split size would change its healthy kernels too
    assert fix.kernels and not fix.options
    assert not recommend(spills, decoder.program, lambda change: not change.needs_apply).change.needs_apply


def test_a_launch_config_gives_way_to_a_setting_that_regenerates_its_kernel(graph):
    spill = finding(graph, SMALLER, option(SPLIT_SIZE, 32))
    temporary = finding(graph, option("realize_reads_threshold", 16), rule="materialized-fp32")
    found = recommended([spill, temporary], graph)
    assert found.change == Change({SPLIT_SIZE: 32, "realize_reads_threshold": 16})
    assert "materialized-fp32" in found.choices[0].passed_over
    elsewhere = finding(graph, *temporary.remedies, rule="materialized-fp32", kernel=1)
    assert recommended([spill, elsewhere], graph).change.kernels


def test_the_costlier_finding_wins_a_contradiction(graph):
    spill = finding(graph, option(SPLIT_SIZE, 32))
    workspace = finding(graph, option(SPLIT_SIZE, 256), option(MIX_ORDER, False), rule="partial-reduction")
    found = recommended([spill, workspace], graph)
    assert found.change == Change({SPLIT_SIZE: 32})
    assert found.choices[1].chosen is None and "conflicts" in found.choices[1].passed_over


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (
            Change({"realize_reads_threshold": 6}),
            Change({"realize_reads_threshold": 9}),
            Change({"realize_reads_threshold": 9}),
        ),
        (Change({"realize_reads_threshold": 6}), Change({"realize_reads_threshold": 2}), None),
        (Change(max_reads=10), Change({SPLIT_SIZE: 32}, max_reads=6), Change({SPLIT_SIZE: 32}, max_reads=6)),
        (Change({MIX_ORDER: False}), Change(max_reads=10), None),
        (Change({"shape_padding": False}), Change({"shape_padding": True}), None),
        (Change(store=("cos",)), Change(aten=("cos",)), None),
        (Change(store=("cos@model.py:4",)), Change(aten=("cos",)), None),
        (Change(aten=("cos@model.py:4",)), Change(aten=("cos",)), Change(aten=("cos",))),
        (Change(aten=("cos@first",)), Change(aten=("cos@last",)), Change(aten=("cos@first", "cos@last"))),
        (Change(store=("sin",)), Change(store=("cos",)), Change(store=("cos", "sin"))),
        (
            Change(launch_configs={"0123456789abcdef": TABLE}),
            Change(launch_configs={"0123456789abcdef": {**TABLE, "XBLOCK": 2}}),
            None,
        ),
    ],
)
def test_combining(first, second, both):
    assert first.combine(second) == second.combine(first) == both


def test_settings_go_to_the_site_that_compiled_their_graph(graph):
    site = UserLine("train.py", 7)
    found = recommended([finding(graph, option(SPLIT_SIZE, 32))], graph)
    assert captured_sites(found, [replace(graph, run=RunFacts(compile_site=site))]) == {
        site: {SPLIT_SIZE: 32}
    }
    assert captured_sites(found, [graph]) == {}


def test_a_kernel_that_only_reads_the_temporary_is_regenerated_too(graph):
    temporary = next(f for f in analyzed("shared_norm_1024x4").findings if f.rule == "materialized-fp32")
    spill = finding(graph, SMALLER, kernel=1)
    assert spill.kernel != temporary.kernel
    assert not recommended([spill, temporary], graph).change.kernels


def test_a_graph_of_vllm_is_offered_nothing_that_vllm_does(graph):
    waiting = finding(graph, option("triton.cudagraphs", True), option("combo_kernels", True))
    attention = Call("op", "vllm.unified_attention_with_output", (), {}, (), (), graph.location)
    assert len(for_findings([waiting], [graph])) == 2
    assert for_findings([waiting], [replace(graph, steps=(*graph.steps, attention))]) == []


def test_a_finding_about_the_whole_step_is_fixed_globally_and_counts_once(graph):
    place = Occurrence("", graph.location)
    whole = replace(finding(graph, option(SPLIT_SIZE, 32)), occurrences=(place,), cost=Cost(1e6))
    found = recommended([whole, replace(whole, cost=Cost(5e5, 1024))], graph)
    assert (found.change, found.total) == (Change({SPLIT_SIZE: 32}), Cost(1e6, 1024))
    assert captured_sites(found, [graph]) == {} and for_findings([whole], []) == []
