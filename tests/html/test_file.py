"""The page as a file."""

import os
import re
from dataclasses import replace

import pytest

from kernlint.analysis.resources import resources_for
from kernlint.model.config import Range
from kernlint.report.kernel_records import reported_config
from tests.html.pages import page_of, report_of
from tests.support import dump, run_kernlint


def test_the_report_of_a_whole_model_is_under_two_megabytes():
    assert len(page_of("decoder_recurrent", True).encode()) < 2_000_000


def test_it_refers_to_nothing_outside_itself():
    targets = re.findall(r'\b(?:href|src)="([^"]*)"', page_of("decoder_recurrent", True))
    assert {target for target in targets if not target.startswith("#")} == {"data:,"}


def test_the_command_writes_the_same_bytes_on_every_run(tmp_path):
    for seed in "12":
        arguments = ("analyze", dump("tall_rmsnorm_8192"), "--format", "html", "-o", tmp_path / seed)
        assert run_kernlint(*arguments, env=os.environ | {"PYTHONHASHSEED": seed}).returncode == 1
    assert (tmp_path / "1").read_text() == (tmp_path / "2").read_text() == page_of("tall_rmsnorm_8192")


@pytest.mark.parametrize(
    ("evidence", "registers", "words", "spills", "expected"),
    [
        ("estimated", 255, 0, False, ("may fit", "estimated")),
        ("compiled", 255, 2, False, ("just fits", "compiled")),
        ("compiled", 32, 912, True, ("spills 912 words", "compiled")),
        # A trace has registers and no spills.
        ("measured", 255, None, False, ("may fit", "estimated")),
        ("measured", 200, None, False, ("fits", "estimated")),
        ("measured", 255, None, True, ("spills", "estimated")),
        ("estimated", None, None, None, ("unknown", None)),
    ],
)
def test_a_spill_verdict_claims_no_more_than_its_evidence(evidence, registers, words, spills, expected):
    analysis = report_of("tall_rmsnorm_8192").analyses[1]
    figures = replace(
        analysis.configs(analysis.graph.kernels[0])[0],
        register_budget=255,
        register_demand=Range(200, 250, 400),
        evidence=evidence,
        registers=registers,
        spill_words=words,
        spills=spills,
    )
    assert reported_config(figures).fit[2:] == expected


@pytest.mark.parametrize("name", ["decoder_recurrent", "tall_rmsnorm_8192", "shared_norm_1024x4"])
def test_a_launch_config_has_one_verdict(name):
    report = report_of(name)
    offered = [
        (finding, remedy) for finding in report.findings for remedy in finding.remedies if remedy.config
    ]
    assert offered
    for finding, remedy in offered:
        analysis = report.program[finding.graph]
        figures = resources_for(analysis.graph.kernel(finding.kernel), remedy.config, analysis.card)
        assert (
            finding.rule == "occupancy-cliff" or f" {reported_config(figures).fit.text}: " in remedy.summary
        )
