"""The stored result and the text report, on a result from a real GPU."""

import json
from dataclasses import replace

import click
import pytest

from kernlint.errors import KernlintError
from kernlint.experiment.verify import verdicts
from kernlint.experiment.verify.result import read_result, to_json
from kernlint.report.verify.terminal import render_verification
from tests.support import ROOT
from tests.verify.recorded import result_of

REAL = ROOT / "fixtures" / "verify" / "tall_rmsnorm_8192.json"


def test_a_result_is_written_as_it_was_read():
    def cut_to(then, now):
        """Later fields are added, and none is lost."""
        if isinstance(then, dict):
            return {name: cut_to(value, now[name]) for name, value in then.items()}
        return [cut_to(*pair) for pair in zip(then, now, strict=True)] if isinstance(then, list) else now

    stored = json.loads(REAL.read_text())
    assert cut_to(stored, json.loads(to_json(read_result(REAL)))) == stored


def test_the_stored_samples_give_the_stored_verdicts():
    baseline, *variants = read_result(REAL).variants
    for variant in variants:
        again = verdicts.measure(variant.gpu_time_us.samples, baseline.gpu_time_us.samples, verdicts.GPU_TIME)
        assert again.ratio.high == pytest.approx(variant.gpu_time_us.ratio.high)
        assert again.verdict == variant.time_verdict == "better"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data.update(schema_version=2), "upgrade kernlint"),
        (lambda data: data.update(variants=[]), "no baseline"),
        (lambda data: data.update(best="v99"), "v99"),
        (lambda data: data.pop("variants"), "not a result"),
        (lambda data: data["variants"][1].pop("change"), "missing required field `change`"),
        (lambda data: data["variants"][1].update(time_verdict="great"), "time_verdict"),
        (lambda data: data["variants"][1].update(compile_seconds="long"), "compile_seconds"),
    ],
)
def test_a_bad_result_is_refused(tmp_path, spoil, message):
    data = json.loads(REAL.read_text())
    spoil(data)
    (tmp_path / "result.json").write_text(json.dumps(data))
    with pytest.raises(KernlintError, match=message):
        read_result(tmp_path / "result.json")


def test_the_report_shows_the_cause_the_cure_and_the_next_command():
    text = render_verification(read_result(REAL), "my runs/result.json")
    assert "32 registers, 912 words spilled" in text
    assert "gone          warning[mix-order-overfusion]" in text
    assert text.endswith("kernlint fix --from 'my runs/result.json' --write YOUR_SCRIPT.py\n")


def test_colour_changes_nothing_but_colour():
    result = read_result(REAL)
    coloured = render_verification(result, "x", colour=True)
    assert "\x1b[32mbetter" in coloured
    assert click.unstyle(coloured) == render_verification(result, "x")


def test_a_title_cannot_drive_the_terminal():
    result = read_result(REAL)
    hostile = tuple(replace(variant, title="\x1b[2J") for variant in result.variants)
    assert "\x1b" not in render_verification(replace(result, variants=hostile), "x")


def test_a_search_on_a_gpu_is_reported_as_it_was():
    text = render_verification(result_of("style_serve"), "x")
    assert "v1 + layout_optimization=False" in text and "in 1 fresh process: GPU time -56.7%" in text
    assert "v3: " not in text  # a proposal that lost is only a row of the table


def test_a_cure_that_shows_only_in_the_kernels_is_said_to_be_small():
    assert "too little to show in the whole step" in render_verification(result_of("decoder_recurrent"), "x")
    assert "too little" not in render_verification(read_result(REAL), "x")
