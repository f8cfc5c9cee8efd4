"""What every rule owes: the measured pairs of fixtures/cases.tsv, a page, and quiet on healthy code."""

import csv

import pytest

import kernlint
from kernlint.engine.registry import all_rules
from kernlint.remedy import knobs
from tests.support import ROOT, analyzed, dump, measured_dumps, trace

with (ROOT / "fixtures" / "cases.tsv").open() as table:
    CASES = list(csv.DictReader(table, delimiter="\t"))
MAY_KNOW_NO_REMEDY = ("slow-kernel", "second-read", "unfused-attention", "expanded-operand")
STOCK_MODELS = [name for name in measured_dumps() if name.startswith(("hf_", "vision_"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['rule']}:{case['fires_on']}")
def test_each_measured_pair_is_told_apart(case):
    def reports(name):
        return any(f.rule == case["rule"] and f.reaches(case["severity"]) for f in analyzed(name).findings)

    assert reports(case["fires_on"])
    assert not reports(case["quiet_on"])


@pytest.mark.parametrize("name", STOCK_MODELS)
def test_stock_models_get_few_warnings(name):
    for report in (analyzed(name), kernlint.analyze(dump(name), profile=trace(name))):
        assert report.skipped == ()
        assert sum(finding.reaches("warning") for finding in report.findings) <= 5


@pytest.mark.parametrize("name", measured_dumps())
def test_a_warning_has_a_remedy_that_its_release_has(name):
    report = analyzed(name)
    assert len({finding.fingerprint for finding in report.findings}) == len(report.findings)
    for finding in report.findings:
        assert finding.remedies or finding.severity == "note" or finding.rule in MAY_KNOW_NO_REMEDY
        release = report.program[finding.graph].release
        assert all(
            knobs.available(key, release) for remedy in finding.remedies for key in remedy.options or ()
        )


@pytest.mark.parametrize("rule", all_rules().values(), ids=lambda rule: rule.name)
def test_each_rule_has_a_page(rule):
    assert rule.summary.endswith(".")
    assert all(f"## {heading}" in rule.page for heading in ("What it does", "Why it is bad", "Remedies"))
