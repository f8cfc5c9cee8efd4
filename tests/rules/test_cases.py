"""What every rule owes. A rule's cases are rows of these tables, and no list here names a rule.

fixtures/cases.tsv  A dump on which it fires, and one on which it does not.
expected.tsv        Other spellings and near misses: its one finding's severity and data, or `none`.
gains.tsv           The bounds of its cost, as a multiple of what the remedy was measured to gain.
"""

import json

import pytest

import kernlint
from kernlint.engine.registry import all_rules
from kernlint.inductor.settings import available
from tests.rules.support import CASES, EXPECTED, LEFT_BY_A_CURE, findings, only, table, warned_rules
from tests.support import analyzed, dump, measured_dumps, trace, truth

GAINS = table("tests/rules/gains.tsv")
WARN = {case["rule"] for case in CASES if case["severity"] == "warning"}
PAIRS = {(case["rule"], case["fires_on"], case["quiet_on"]) for case in CASES}
PAIRS |= {(row["rule"], row["before"], row["after"]) for row in GAINS}
STOCK_MODELS = [name for name in measured_dumps() if name.startswith(("hf_", "vision_"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['rule']}:{case['fires_on']}")
def test_each_measured_pair_is_told_apart(case):
    def reports(name):
        return any(f.rule == case["rule"] and f.reaches(case["severity"]) for f in analyzed(name).findings)

    assert reports(case["fires_on"])
    assert not reports(case["quiet_on"])


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    sorted(pair for pair in PAIRS if pair[0] in WARN and pair[2] == f"{pair[1]}.cured"),
)
def test_a_fault_draws_one_warning_which_its_remedy_takes_away(rule, before, after):
    left = {name for name in warned_rules(after) if not all_rules()[name].last_resort}
    left -= LEFT_BY_A_CURE.get(after, set())
    assert [name for name in warned_rules(before) if name not in left] == [rule]
    assert left <= set(warned_rules(before))
    assert findings(rule, after) == []


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: f"{row['rule']}:{row['dump']}")
def test_other_spellings_and_near_misses(row):
    rule, name = row["rule"], row["dump"]
    assert ([finding.severity for finding in findings(rule, name)] or ["none"]) == [row["severity"]]
    for key, value in json.loads(row["data"]).items():
        assert only(rule, name).data[key] == pytest.approx(value, abs=0.03)
    if row["severity"] == "warning":
        assert [each for each in warned_rules(name) if each == rule or all_rules()[each].replaces] == [rule]


@pytest.mark.parametrize("row", GAINS, ids=lambda row: f"{row['rule']}:{row['before']}:{row['of']}")
def test_the_cost_is_near_what_the_remedy_gained(row):
    def measured(name):
        facts = truth(name)
        if row["of"] == "memory":
            return facts["peak_bytes"]
        gpu_ms = facts.get("gpu_ms") or facts["gpu_busy_ms"]
        return 1000 * (gpu_ms if row["of"] == "gpu time" else facts["step_ms"]["median"])

    cost = only(row["rule"], kernlint.analyze(dump(row["before"]), gpu=truth(row["before"])["gpu"])).cost
    estimate = cost.memory_bytes if row["of"] == "memory" else cost.time_us
    gained = measured(row["before"]) - measured(row["after"])
    assert float(row["least"]) <= estimate / gained <= float(row["most"])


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
        assert finding.remedies or finding.severity == "note" or "no remedy is known" in finding.details
        release = report.program[finding.graph].release
        assert all(available(key, release) for remedy in finding.remedies for key in remedy.options or ())


@pytest.mark.parametrize("rule", all_rules().values(), ids=lambda rule: rule.name)
def test_each_rule_has_a_page(rule):
    assert rule.summary.endswith(".")
    assert all(f"## {heading}" in rule.page for heading in ("What it does", "Why it is bad", "Remedies"))
