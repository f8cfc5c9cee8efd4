"""The stored result and the text report, on a result from a real GPU."""

import json
import lzma
from dataclasses import replace

import click
import pytest

from kernlint.errors import KernlintError
from kernlint.experiment.verify import choice, verdicts
from kernlint.experiment.verify.result import read_result, to_json
from kernlint.model.verification import StoredChange
from kernlint.report.verify.terminal import render_verification
from tests.support import ROOT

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


def test_a_search_on_a_gpu_is_chosen_from_and_reported_as_it_was(tmp_path):
    (tmp_path / "result.json").write_bytes(
        lzma.decompress(REAL.with_name("style_serve.json.xz").read_bytes())
    )
    result = read_result(tmp_path / "result.json")
    assert [row.id for row in choice.winners(result.variants[1:])] == ["combined", "v1", "v2"]
    text = render_verification(result, "x")
    assert "v1 + layout_optimization=False" in text and "in 1 fresh process: GPU time -56.7%" in text
    assert "v3: " not in text  # a proposal that lost is only a row of the table


@pytest.fixture
def decoder(tmp_path):
    """Three kernels of an 85 ms step spill. Curing them gains under 1 ms."""
    stored = REAL.with_name("decoder_recurrent.json.xz")
    (tmp_path / "result.json").write_bytes(lzma.decompress(stored.read_bytes()))
    return read_result(tmp_path / "result.json")


def test_a_cure_that_shows_only_in_the_kernels_is_chosen_and_said_to_be_small(decoder):
    best = choice.winners(decoder.variants[1:])[0]
    assert (best.title, best.time_verdict) == ("XBLOCK=2 num_warps=2 for 3 kernels", "no change")
    assert max(kernel.spill_words for kernel in best.kernels) <= 16
    assert "too little to show in the whole step" in render_verification(decoder, "x")
    assert "too little" not in render_verification(read_result(REAL), "x")


def test_only_a_change_that_may_move_work_must_show_in_gpu_time(decoder):
    best = decoder.best_variant
    slower = replace(best.gpu_time_us, ratio=replace(best.gpu_time_us.ratio, value=1.004))
    setting = replace(best, change=StoredChange({"triton.mix_order_reduction": False}))
    assert choice.winners([setting])
    for noise in ({"gpu_time_us": slower}, {"time_verdict": "inconclusive"}):
        assert choice.winners([replace(best, **noise)]) and not choice.winners([replace(setting, **noise)])


def test_faster_kernels_alone_are_no_win(decoder):
    best = decoder.best_variant
    doubts = [
        {"kernel_time_us": replace(best.kernel_time_us, verdict="inconclusive")},
        {"time_verdict": "worse"},
        {"memory_verdict": "worse"},
        {"findings_gone": ()},
        {"findings_new": best.findings_gone},
    ]
    assert [doubt for doubt in doubts if choice.winners([replace(best, **doubt)])] == []


def test_a_gain_in_the_step_or_in_memory_comes_before_one_in_the_kernels(decoder):
    best, other = decoder.best_variant, decoder.variants[3]
    for verdict in ("time_verdict", "memory_verdict"):
        assert choice.winners([best, replace(other, **{verdict: "better"})])[0].id == other.id
