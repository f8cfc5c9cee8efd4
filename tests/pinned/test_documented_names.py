"""Every name that the manual gives to programs works. No other name is promised."""

import functools
import inspect
import json
import pkgutil

import pytest

import kernlint
from kernlint.engine.capturing import Capture
from kernlint.report.json_report import render_json
from tests.support import analyzed

IMPORTED = {
    "kernlint": "analyze apply capture KernlintError Report Finding",
    "kernlint.rule": "rule finding by_cause Option Cost Finding Remedy Refusal GraphAnalysis ProgramAnalysis",
    "kernlint.analysis.patterns.ops": "Pattern",
    "kernlint.analysis.patterns.points": "read_for value_at",
    "kernlint.analysis.patterns.regions": "Region in_both_passes cost_of places",
    "kernlint.remedy.knobs": "offer lowering rewrite",
}
KEYWORDS = {
    "kernlint:analyze": """gpu torch select ignore options profile compile compile_all python allow_empty
        cache workers""",
    "kernlint:apply": "max_reads launch_configs options aten store safeguards strict",
    "kernlint:capture": "folder step",
    "kernlint.rule:rule": "options scope needs_material_cost replaces last_resort yields_to",
    "kernlint.rule:finding": "cause at cost offers",
    "kernlint.rule:Finding": "rule severity confidence evidence message cause occurrences cost remedies",
    "kernlint.rule:Cost": "time_us memory_bytes",
    "kernlint.rule:Remedy": "code",
    "kernlint.analysis.patterns.ops:Pattern": "opcodes inputs loaded varies integer",
}
MEMBERS = {
    "Report": "findings graphs skipped assumptions complete losses fails",
    "Capture": "findings report add_target",
    "ProgramAnalysis": "analyses steps profile",
    "GraphAnalysis": """graph release card configs launches_of kernel_times times flow cost dataflow memory
        peak_drop at""",
    "a time": "us",
    "cost": "pass_over matmul attention",
    "dataflow": "writers readers",
    "Graph": "kernels buffers inputs outputs actions steps",
    "Kernel": "digest parameters loops loads stores reductions accumulators ops opaque",
    "Flow": "work calls values find drop_without __getitem__",
    "Work": "kernel call inputs outputs stores is_generated matmul comes_from us at",
    "Value": "writers readers store chain is_given is_result saved_as size form at",
    "Store": "target sources copied is_scatter expression",
    "Expression": "ops loads find only",
}


@functools.cache
def examples():
    report = analyzed("ce_scaled")
    analysis = report.program.analyses[0]
    value = next(value for value in analysis.flow.values if value.store)
    work = value.writers[0]
    return {
        "Report": report,
        "Capture": Capture,
        "ProgramAnalysis": report.program,
        "GraphAnalysis": analysis,
        "a time": analysis.kernel_times(work.kernel)[0],
        "cost": analysis.cost,
        "dataflow": analysis.dataflow,
        "Graph": analysis.graph,
        "Kernel": work.kernel,
        "Flow": analysis.flow,
        "Work": work,
        "Value": value,
        "Store": value.store,
        "Expression": value.store.expression,
    }


def missing(owner, names):
    return [name for name in names if not hasattr(owner, name)]


@pytest.mark.parametrize("module", IMPORTED)
def test_a_module_has_its_names(module):
    assert missing(pkgutil.resolve_name(module), IMPORTED[module].split()) == []


@pytest.mark.parametrize("function", KEYWORDS)
def test_a_function_takes_its_keywords(function):
    parameters = inspect.signature(pkgutil.resolve_name(function)).parameters
    assert [name for name in KEYWORDS[function].split() if name not in parameters] == []


def test_a_lowering_takes_its_keywords():
    remedy = pkgutil.resolve_name("kernlint.remedy.knobs:lowering")("why", aten=["cos"], store=["sin"])
    assert (remedy.lowering.aten, remedy.lowering.store) == (("cos",), ("sin",))


@pytest.mark.parametrize("name", MEMBERS)
def test_an_object_has_its_members(name):
    assert missing(examples()[name], MEMBERS[name].split()) == []


def test_a_finding_and_its_remedies_have_every_json_field():
    report = analyzed("ce_scaled")
    finding, fields = report.findings[0], json.loads(render_json(report))["findings"][0]
    assert isinstance(finding, kernlint.Finding)
    assert missing(finding.remedies[0], fields["remedies"][0]) == []
    assert missing(finding, fields) == []


def test_pytest_has_the_fixture_and_the_marker(pytestconfig):
    assert missing(pytestconfig.pluginmanager.get_plugin("kernlint"), ["kernlint_capture"]) == []
    assert any(marker.startswith("kernlint(") for marker in pytestconfig.getini("markers"))
