"""The proposals and the unmeasured fix, against what each change did to the fleet on an H100."""

import csv
import functools
import subprocess

import pytest

import kernlint
from kernlint.analysis.cost.faults import aten_name
from kernlint.analysis.cost.instructions import COSTLY
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.remedy.proposals.kernel import for_kernel
from kernlint.remedy.proposals.ranking import ranked_proposals
from kernlint.remedy.recommend import recommend
from tests.support import ROOT, torch_python

FLEET = ROOT / "fixtures" / "fleet"
RESULTS = list(csv.DictReader((FLEET / "results.tsv").read_text().splitlines(), delimiter="\t"))
LAYOUT_OFF = Change({"layout_optimization": False})
CUDA_GRAPHS = Change({"triton.cudagraphs": True})


@functools.cache
def analyzed(name):
    return kernlint.analyze(FLEET / f"{name}.log.xz")


def proposed(name, **how):
    report = analyzed(name)
    return [offer.change for offer in ranked_proposals(report.program, report.findings, **how)]


@pytest.mark.parametrize(
    ("name", "how", "winner"),
    [
        ("vae_serve", {}, Change(store=("_unsafe_index",))),
        ("vae_serve", {}, LAYOUT_OFF),
        ("style_serve", {}, LAYOUT_OFF),
        ("deberta_train", {}, Change(aten=("scatter_add",))),
        ("mpnet_train", {}, Change(aten=("embedding_dense_backward",))),
        ("distill_train", {}, Change({"realize_reads_threshold": 6})),
        ("bert_serve", {"waits_on_host": True}, CUDA_GRAPHS),
        ("dit_train", {"goal": "memory"}, Change({"activation_memory_budget": 0.5})),
    ],
)
def test_the_known_cure_is_among_the_first_proposals(name, how, winner):
    changes = proposed(name, **how)
    assert winner in changes[:4]
    assert all(changes.count(change) == 1 for change in changes)


def test_a_change_is_proposed_only_where_its_condition_holds():
    names = {name for change in proposed("distill_train") for name in change.options}
    assert not names & {"freezing", "layout_optimization", "triton.cudagraphs", "activation_memory_budget"}
    assert CUDA_GRAPHS not in proposed("bert_serve", waits_on_host=False)
    assert not any(
        "activation_memory_budget" in change.options for change in proposed("vae_serve", goal="memory")
    )


@pytest.mark.parametrize(
    ("name", "cut"),
    [("style_serve", Change(store=("_unsafe_index",))), ("distill_train", Change(aten=("_log_softmax",)))],
)
def test_a_kernel_is_not_cut_where_the_stores_would_eat_the_gain(name, cut):
    assert cut not in proposed(name)


def test_a_slow_kernel_proposes_by_its_cause():
    slowest = analyzed("vae_serve").program.gains[0]
    first = for_kernel(slowest.analysis, slowest.kernel, "parallelism")[0]
    assert (first.kind, first.lowering.store) == ("lowering", ("_unsafe_index",))
    assert for_kernel(slowest.analysis, slowest.kernel, "launch") == ()


@pytest.mark.parametrize(
    "name",
    [
        "vae_serve",
        "style_serve",
        "swin_train",
        "distill_train",
        "efficientnet_serve",
        "whisper_train",
        "bert_serve",
    ],
)
def test_an_unmeasured_fix_holds_nothing_that_lost(name):
    report = analyzed(name)
    warnings = [finding for finding in report.findings if finding.reaches("warning")]
    fix = recommend(warnings, report.program, usable=lambda change: not change.of(Rewrite))
    rows = [row for row in RESULTS if row["name"].startswith(f"{name}.")]
    lost = {row["change"].split("=")[0] for row in rows if float(row["gpu_change"].rstrip("%")) > 0}
    assert lost.isdisjoint(fix.change.options) and not fix.change.needs_apply
    assert bool(fix.change) == (name in ("distill_train", "efficientnet_serve", "bert_serve"))
    assert bool(fix.total.time_us) == bool(fix.change)


@pytest.mark.torch
def test_each_function_that_may_be_stored_is_an_op_of_aten():
    check = "import sys, torch; print(*(name for name in sys.argv[1:] if not hasattr(torch.ops.aten, name)))"
    unknown = subprocess.check_output([torch_python(), "-c", check, *map(aten_name, COSTLY)], text=True)
    assert unknown.split() == []
