"""The rules on wrong results, on stored dumps. test_against_eager.py proves their cases."""

import csv
import re

import pytest

import kernlint
from tests.support import ROOT, analyzed, dump, dump_text, run_kernlint

FIXTURES = ROOT / "fixtures"
with (FIXTURES / "cases.tsv").open() as table:
    PAIRS = [
        row for row in csv.DictReader(table, delimiter="\t") if row["fires_on"].startswith("wrong_results/")
    ]
# The issue, the releases and a word of the first cure.
EXPECTED = {
    "unwritten-buffer": ("pytorch#193061", "2.10 to 2.14", "mix_order_reduction=False"),
    "unmasked-rows": ("pytorch#195845", "2.10 to 2.14", "mix_order_reduction=False"),
    "unmasked-atomic": ("pytorch#178871", "2.11", "sum()"),
    "unmasked-pad": ("pytorch#189895", "2.11 to 2.13", "torch.cat"),
    "scatter-into-broadcast": ("pytorch#183986", "2.11 to 2.13", "repeat()"),
    "in-place-race": ("pytorch#197829", "2.11 to 2.14", "outside the compiled function"),
    "out-of-bounds": ("pytorch#179931", "2.11 to 2.14", "comprehensive_padding=False"),
    "int32-overflow": ("pytorch/torchtitan#2430", "2.11, and for embeddings up to 2.16", ".long()"),
    "redrawn-random": ("pytorch#190758", "2.11 to 2.16", "activation_memory_budget=1"),
    "unsound-random": ("pytorch#198333", "2.13 and 2.14", "fallback_random=True"),
}
each_pair = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair["fires_on"])


def wrong_results(report):
    return [finding for finding in report.findings if finding.data.get("wrong_result")]


def test_each_rule_has_a_pair():
    assert {pair["rule"] for pair in PAIRS} == set(EXPECTED)


@each_pair
def test_a_finding_names_the_issue_the_releases_and_a_cure(pair):
    [finding] = wrong_results(analyzed(pair["fires_on"]))
    issue, releases, cure = EXPECTED[pair["rule"]]
    assert (finding.rule, finding.severity) == (pair["rule"], "error")
    assert (finding.data["torch_issue"], finding.data["releases"]) == (issue, releases)
    assert cure in finding.remedies[0].summary


@each_pair
def test_analyze_prints_it_and_fails(pair):
    done = run_kernlint("analyze", dump(pair["fires_on"]), "--no-config")
    issue, releases, _ = EXPECTED[pair["rule"]]
    assert done.returncode == 1
    assert f"error[{pair['rule']}]: wrong result: " in done.stdout
    assert f"{issue}, seen in torch {releases}" in done.stdout


def test_a_length_that_only_some_configs_divide_is_a_warning(tmp_path):
    text = dump_text("wrong_results/total_energy")
    (tmp_path / "a.log").write_text(re.sub(r"\b100\b", "384", text).replace("{'x': 128}", "{'x': 512}"))
    [finding] = wrong_results(kernlint.analyze(tmp_path / "a.log"))
    assert finding.severity == "warning"


def test_a_fault_is_not_blamed_in_a_release_that_mends_it():
    [finding] = wrong_results(kernlint.analyze(dump("wrong_results/pooled_mean"), torch="2.16"))
    assert finding.data["torch_issue"] is None


PATTERNS = ("*.log", "*.log.xz", "*.py.xz", "*.tar.xz")
EVERY_DUMP = sorted(path for pattern in PATTERNS for path in FIXTURES.rglob(pattern))
FOLDERS = sorted({path.parent for path in EVERY_DUMP} - {FIXTURES / "verify"})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(FIXTURES)))
def test_no_other_dump_draws_one(folder):
    wrong = {dump(pair["fires_on"]) for pair in PAIRS}
    paths = [path for path in EVERY_DUMP if path.parent == folder and path not in wrong]
    reports = ((path.name, kernlint.analyze(path, select=EXPECTED)) for path in paths)
    assert [name for name, report in reports if wrong_results(report)] == []
