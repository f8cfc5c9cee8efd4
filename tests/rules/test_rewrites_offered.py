"""A finding offers a rewrite first, and only where that could match."""

import json

import pytest
from click.testing import CliRunner

import kernlint
from kernlint.cli import main
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.report.json_report import render_json
from kernlint.report.terminal import render_text
from tests.rules.support import LEFT_BY_A_CURE, findings, only, warned_rules
from tests.step.support import report_on
from tests.support import analyzed, dump


@pytest.mark.parametrize(
    ("rule", "name", "rewrite"),
    [
        ("dense-attention-mask", "kinds/document_mask", "attention"),
        ("dense-attention-mask", "variants/padding_mask", "attention"),
        ("repeated-kv", "repeated_kv", "attention"),
        ("repeated-kv", "variants/expanded_kv_fp32", None),
        ("unfilled-cache", "kinds/static_cache_length", "attention"),
        ("unfused-attention", "mpnet_train", "attention"),
        ("unfused-attention", "kinds/expanded_mask_attention", "attention"),
        ("unfused-attention", "kinds/capped_attention", "attention"),
        ("unfused-attention", "kinds/returned_attention", None),
        ("whole-logits", "neox_loss_only", "loss"),
        ("unused-output", "llama_train", "loss"),
        ("unused-output", "kinds/returned_states", None),
        ("atomic-accumulation", "deberta_train", "scatter"),
        ("atomic-accumulation", "ranking_train", "scatter"),
        ("atomic-accumulation", "later/unet_train", "scatter"),
        ("atomic-accumulation", "graph_attention_train", None),
        ("atomic-accumulation", "hot_rows", None),
        ("thin-matmul", "moe_combine_bmm", "matmul"),
        ("thin-matmul", "kinds/frozen_mha_bmm", "matmul"),
        ("unaligned-matmul", "odd_matmul", "matmul"),
        ("broadcast-bias", "kinds/expert_bias", "matmul"),
        ("dequantized-weight", "kinds/int8_decode", "matmul"),
        ("short-convolution", "short_conv", "convolution"),
        ("patch-convolution", "later/beit_train", "convolution"),
        ("long-convolution", "kinds/positional_conv", "convolution"),
        ("convolution-layout", "kinds/dynamic_conv", "convolution"),
        ("broadcast-recompute", "qwen2_prefill", "precompute"),
        ("fp32-attention", "kinds/fp32_flex", None),
    ],
)
def test_the_first_remedy(rule, name, rewrite):
    found = [finding for finding in findings(rule, name) if finding.reaches("warning") or not rewrite]
    offered = {
        (at, *remedy.rewrite) for each in found for at, remedy in enumerate(each.remedies) if remedy.rewrite
    }
    assert found and offered == ({(0, rewrite)} if rewrite else set())


@pytest.mark.parametrize(
    ("rule", "name", "gained_us"),
    [
        ("thin-matmul", "frozen_mha_bmm", 3100),
        ("dequantized-weight", "int8_decode", 1670),
        ("broadcast-bias", "expert_bias", 620),
        ("convolution-layout", "conv3d_layout", 1520),
        ("unfilled-cache", "static_cache_length", 1300 / 1.9),  # that cache was nearly empty, and not half
    ],
)
def test_the_cost_is_near_what_the_cure_gained_on_an_h100(rule, name, gained_us):
    assert 0.5 < only(rule, f"kinds/{name}").cost.time_us / gained_us < 2
    assert set(warned_rules(cured := f"kinds/{name}.cured")) <= LEFT_BY_A_CURE.get(cured, set())


def test_eager_work_names_the_line_and_its_operators():
    finding = only("eager-work", report_on("eager_block_mask"))
    assert "document[b, row]" in finding.user_line.code
    assert {"eq", "bitwise_and", "sum"} <= set(finding.data["ops"])
    assert not any(
        findings("eager-work", report_on(name)) for name in ("training", "item_breaks", "dit_train")
    )


def test_a_report_spells_the_call_out():
    report = analyzed("causal_mask")
    remedy = json.loads(render_json(report))["findings"][0]["remedies"][0]
    assert (remedy["kind"], remedy["rewrite"], remedy["lowering"]) == ("rewrite", ["attention"], None)
    assert "kernlint.apply(rewrite=['attention'])" in render_text(report)


def test_a_release_that_cannot_take_it_is_not_offered_it():
    remedies = only("dense-attention-mask", kernlint.analyze(dump("causal_mask"), torch="2.9")).remedies
    assert [remedy.kind for remedy in remedies] == ["source"]


@pytest.mark.parametrize("has_good_record", [False, True])
def test_fix_writes_them_unmeasured_only_with_a_good_record(tmp_path, monkeypatch, has_good_record):
    monkeypatch.setattr(Rewrite, "has_good_record", has_good_record)
    (script := tmp_path / "train.py").write_text("import torch\nmodel = torch.compile(model)\n")
    done = CliRunner().invoke(main, ["fix", str(dump("llama_train")), "--write", str(script)])
    assert done.exit_code == 0, done.output
    assert ('kernlint.apply(rewrite=["attention", "loss"])' in script.read_text()) == has_good_record
