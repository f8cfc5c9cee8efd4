"""No remedy changes results, and none is offered that is in force."""

from dataclasses import replace
from pathlib import Path

import pytest

import kernlint
from kernlint.analysis.program import ProgramAnalysis
from kernlint.capturing.programs import capture_without_gpu
from kernlint.experiment.tune.targets import Target, configs_to_try
from kernlint.inductor import settings
from kernlint.inductor.heuristics.looped import shares_rows
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.releases import stated_release
from kernlint.model.finding import Cost
from kernlint.model.run import RunFacts
from kernlint.probe.changes.change import Change
from kernlint.remedy.fixes import pin
from kernlint.remedy.proposals.ranking import ranked_proposals
from kernlint.remedy.safety import vetted, why_unsafe, with_safeguards
from kernlint.remedy.track_record import why_measure_first
from tests.support import analyzed, dump, torch_python

BUDGET, FREEZE, REPLAY = (
    {settings.MEMORY_BUDGET: 0.5},
    {settings.FREEZING: True},
    {settings.CUDA_GRAPHS: True},
)
SPLIT, FUSE, DESCEND = (
    {settings.SPLIT_SIZE: 64},
    {settings.MIX_ORDER: True},
    {settings.COORDINATE_DESCENT: True},
)
# A program, a setting, and a word of the reason against it.
VERDICTS = [
    ("averaged", FREEZE, "changes the weights"),
    ("served", FREEZE, None),
    ("kept", REPLAY, ".clone()"),
    ("compared_with_the_last", REPLAY, ".clone()"),
    ("accumulated", REPLAY, ".clone()"),
    ("served", REPLAY, None),
    ("cloned", REPLAY, None),
    ("trained", REPLAY, None),
    ("dropout", BUDGET, "190758"),
    ("attention_dropout", BUDGET, "190758"),
    ("trained", BUDGET, None),
    ("ragged", SPLIT, "195845"),
    ("ragged", DESCEND, "195845"),
    ("ragged", {settings.SPLIT_SIZE: 16}, None),
    ("whole_rows", SPLIT, None),
    ("whole_rows", DESCEND, None),
    ("unfused_ragged", FUSE, "195845"),
    ("unfused_into_a_cat", FUSE, "193061"),
    ("unfused", FUSE, None),
]
FINDINGS = [
    ("unused_output", "unused-output", True),
    ("used_output", "unused-output", False),
    ("one_value_a_row", "uncoalesced-access", False),
]
# Those that bear on different settings share a process.
GROUPS = [
    "averaged kept dropout ragged unfused_ragged one_value_a_row",
    "compared_with_the_last attention_dropout unfused_into_a_cat used_output",
    "accumulated unused_output",
    "served cloned trained whole_rows unfused",
]


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """A folder in which each program's name leads to its capture."""
    top, program = tmp_path_factory.mktemp("hazards"), str(Path(__file__).parent / "programs" / "hazards.py")
    for first, *others in map(str.split, GROUPS):
        capture_without_gpu(
            ["python", program, first, *others], "h100", top / first, torch_python(), steps=999
        )
        for name in others:
            (top / name).symlink_to(first)
    return top


@pytest.mark.torch
@pytest.mark.parametrize(("name", "options", "word"), VERDICTS, ids=str)
def test_a_setting_is_refused_where_it_would_change_results(captures, name, options, word):
    report = kernlint.analyze(captures / name)
    reason = why_unsafe(options, report.program)
    assert word in reason if word else reason is None
    offered = [remedy.options for finding in report.findings for remedy in finding.remedies]
    for goal in ("time", "memory"):
        offered += (
            each.change.options for each in ranked_proposals(report.program, report.findings, goal, True)
        )
    assert not word or options not in offered


@pytest.mark.torch
@pytest.mark.parametrize(("name", "options"), [("ragged", SPLIT), ("unfused_into_a_cat", FUSE)])
def test_a_release_without_the_fault_may_have_the_setting(captures, name, options):
    assert why_unsafe(options, kernlint.analyze(captures / name, torch="2.15").program) is None


@pytest.mark.torch
@pytest.mark.parametrize(("name", "heights"), [("ragged", {1}), ("whole_rows", {1, 2, 4})])
def test_a_launch_config_keeps_a_mix_order_kernel_within_its_rows(captures, name, heights):
    analyses = kernlint.analyze(captures / name).analyses
    [(analysis, kernel)] = [(a, k) for a in analyses for k in a.graph.kernels if k.kind == "mix_order"]
    defaults = candidate_configs(kernel, analysis.release, analysis.card)
    tried = configs_to_try(Target(analysis.graph, kernel, analysis.card), defaults, 99)
    assert {config.blocks["XBLOCK"] for config in tried} == heights
    assert bool(pin(kernel, replace(defaults[0], blocks={**defaults[0].blocks, "XBLOCK": 2}))) == (
        2 in heights
    )


@pytest.mark.torch
@pytest.mark.parametrize(("name", "rule", "is_found"), FINDINGS)
def test_a_finding_needs_its_cause(captures, name, rule, is_found):
    assert any(finding.rule == rule for finding in kernlint.analyze(captures / name).findings) == is_found


@pytest.mark.parametrize("is_on", [False, True])
def test_a_setting_in_force_is_not_offered(is_on):
    [graph] = analyzed("small_tensors").graphs
    captured = replace(graph, run=RunFacts(settings={"combo_kernels": is_on}))
    [finding] = [each for each in analyzed("small_tensors").findings if each.rule == "tiny-kernels"]
    left = vetted(finding, ProgramAnalysis([captured], {graph.id: None})).remedies
    assert ({"combo_kernels": True} in [remedy.options for remedy in left]) != is_on


@pytest.mark.parametrize(("torch", "is_needed"), [("2.12", True), ("2.13", False)])
def test_autotuned_convolutions_get_a_safeguard_until_torch_has_its_own(torch, is_needed):
    assert (
        with_safeguards(Change({"max_autotune_gemm": True}), stated_release(torch)).needs_apply == is_needed
    )


def test_the_budget_is_proposed_only_for_a_model_without_dropout():
    def budgets(name):
        proposed = ranked_proposals(analyzed(name).program, (), "memory")
        return [each for each in proposed if settings.MEMORY_BUDGET in each.change.options]

    assert budgets("dit_train") and not budgets("deberta_train")


@pytest.mark.parametrize(("name", "is_doubted"), [("moe_combine_bmm", True), ("tall_rmsnorm_8192", False)])
def test_coordinate_descent_is_measured_first_where_it_would_rewrite_a_matmul(name, is_doubted):
    report = analyzed(name)
    doubt = why_measure_first(Change(DESCEND), report.findings[:1], Cost(time_us=1000), report.program)
    assert bool(doubt) == is_doubted


def test_cooperative_reductions_are_offered_only_for_the_shapes_that_inductor_takes():
    shapes = [(1, 32768), (4, 131072), (16, 1 << 21), (4, 131071), (9, 1 << 20), (32, 1 << 30)]
    assert [shares_rows(*shape) for shape in shapes] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(("torch", "is_offered"), [("2.11", True), ("2.12", False)])
def test_an_upgrade_is_not_advised_to_those_who_have_its_cure(torch, is_offered):
    report = kernlint.analyze(dump("cumprod_backward"), torch=torch, select=["unrolled-gradient"])
    assert (
        any("torch 2.15 or later" in remedy.summary for remedy in report.findings[0].remedies) == is_offered
    )
