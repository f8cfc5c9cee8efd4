"""The tables of cases, and one rule's findings in a fixture's report."""

import csv

from tests.support import ROOT, analyzed, truth


def table(path):
    with (ROOT / path).open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


CASES = table("fixtures/cases.tsv")
EXPECTED = table("tests/rules/expected.tsv")


def findings(rule, source):
    """`source` is a fixture's name or a report. The rule must not have failed on it."""
    report = analyzed(source) if isinstance(source, str) else source
    assert not [item for item in report.skipped if f"the rule {rule} " in item.reason]
    return [finding for finding in report.findings if finding.rule == rule]


def only(rule, source):
    (finding,) = findings(rule, source)
    return finding


# On an H100, this step then takes 0.40 ms, in which the GPU works for 0.17.
LEFT_BY_A_CURE = {"kinds/static_cache_length.cured": {"tiny-kernels"}}


def warned_rules(name):
    return [finding.rule for finding in analyzed(name).findings if finding.reaches("warning")]


def measured_us(name, cured=None):
    return 1000 * (truth(name)["gpu_busy_ms"] - truth(cured or f"{name}.cured")["gpu_busy_ms"])
