import re
from pathlib import Path

import pytest

from tests.project.support import HEALTHY, SPILLS, renumbered, write
from tests.support import dump, dump_text, trace

BEFORE, AFTER = dump("decoder_recurrent.no_mix_order"), dump("decoder_recurrent")


def kinds(kernels):
    return sorted(kernel["kind"] for kernel in kernels)


def test_fusions_and_new_spills_come_first(as_json):
    diff = as_json("diff", BEFORE, AFTER)
    first = diff["kernels"][0]
    assert (first["change"], first["new_spill"], first["after"]["loads"]) == ("fused", True, 22)
    assert kinds(first["old"]) == ["persistent_reduction", "reduction"]
    order = [(not change["new_spill"], change["change"] != "fused") for change in diff["kernels"]]
    assert order == sorted(order)
    assert diff["findings"]["new"][0]["rule"] == "mix-order-overfusion"
    for change in diff["kernels"]:
        if "mix_order" in kinds(change["new"]):
            assert change["change"] in ("fused", "regrouped")
    moved = sum(change["after"]["launches"] - change["before"]["launches"] for change in diff["kernels"])
    assert moved == diff["new"]["totals"]["launches"] - diff["old"]["totals"]["launches"]


def test_the_other_way_round_shows_splits_and_resolved_findings(as_json):
    diff = as_json("diff", AFTER, BEFORE)
    assert diff["kernels"][0]["change"] == "split"
    assert diff["findings"]["resolved"][0]["rule"] == "mix-order-overfusion"


@pytest.mark.parametrize(
    "name", ["ce_scaled", "recompiles", "shared_norm_1024x4", "torch_2.16/tall_rmsnorm_8192"]
)
def test_a_renumbered_dump_shows_nothing(kernlint, name):
    result = kernlint("diff", dump(name), write("b.log", renumbered(name)), "--fail-on", "note")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[0] == "no differences"


def test_a_fusion_is_found_when_fx_nodes_are_renamed(as_json):
    text = re.sub(
        r"(?<=Source Nodes: \[)[^\]]*", lambda m: re.sub(r"\w+", r"\g<0>_x", m[0]), dump_text("rmsnorm_2048")
    )
    fused = as_json("diff", dump("rmsnorm_2048.no_mix_order"), write("b.log", text))["kernels"][0]
    assert (fused["change"], kinds(fused["new"])) == ("fused", ["mix_order"])


def test_an_upgrade_that_keeps_a_fault_does_not_make_it_new(kernlint):
    result = kernlint("diff", dump("ce_scaled"), dump("torch_2.16/ce_scaled"))
    assert (result.exit_code, "materialized-fp32" in result.stdout) == (0, False)


def test_unrelated_programs_share_nothing(as_json):
    diff = as_json("diff", dump("view_update"), dump("rmsnorm_2048"))
    assert {change["change"] for change in diff["kernels"]} == {"added", "removed"}


def test_peak_memory_and_the_new_finding_are_shown(kernlint):
    result = kernlint("diff", dump("ce_scaled.threshold_6"), dump("ce_scaled"))
    assert result.exit_code == 1
    assert "new warning[materialized-fp32]" in result.stdout
    assert re.search(r"peak memory \(estimated\) .* \+2\.67 GiB", result.stdout)


def test_traces_give_the_change_in_time(as_json):
    traces = "--old-profile", trace(HEALTHY), "--new-profile", trace(SPILLS)
    diff = as_json("diff", dump(HEALTHY), dump(SPILLS), *traces)
    (change,) = diff["kernels"]
    assert (change["before"]["time_us"], change["after"]["time_us"]) == pytest.approx((2197, 33916), rel=0.05)
    assert diff["new"]["totals"]["step_us"] == pytest.approx(34988, rel=0.01)


@pytest.mark.parametrize(("old", "new", "status"), [(HEALTHY, SPILLS, 1), (SPILLS, HEALTHY, 0)])
@pytest.mark.parametrize("form", ["text", "markdown", "json", "html"])
def test_only_new_findings_fail(kernlint, old, new, status, form):
    result = kernlint("diff", dump(old), dump(new), "--format", form)
    assert (result.exit_code, "mix-order-overfusion" in result.stdout) == (status, True)


def test_a_side_without_code_is_an_error(kernlint):
    result = kernlint("diff", write("empty.log", ""), dump(SPILLS))
    assert (result.exit_code, "empty.log" in result.stderr) == (2, True)


def test_one_of_two_like_findings_going_does_not_make_the_other_worse(as_json):
    diff = as_json("diff", dump("gated_norm_2048x3.no_mix_order"), dump("gated_norm_2048x3"))
    assert diff["findings"]["worse"] == []


def cut_short(name):
    """Up to the middle of its backward graph."""
    return write("cut.log", dump_text(name)[:30_000])


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_an_incomplete_side_resolves_nothing_and_exits_2(kernlint, form):
    result = kernlint("diff", dump(SPILLS), cut_short(SPILLS), "--format", form)
    first = result.stdout.partition("<h1>")[2] if form == "html" else result.stdout
    assert (result.exit_code, "cut.log" in result.stderr) == (2, True)
    assert re.search("ncomplete .*1 unchecked finding", first.splitlines()[0])
    assert "resolved finding" not in result.stdout and "mix-order-overfusion" in result.stdout


def test_a_backward_graph_that_is_missing_resolves_nothing(kernlint):
    lines = dump_text(SPILLS).splitlines(keepends=True)
    start = next(at for at, line in enumerate(lines) if "_backward']" in line) - 1
    result = kernlint("diff", dump(SPILLS), write("forward.log", "".join(lines[:start])))
    assert "): 1 unchecked finding" in result.stdout and "no backward graph" in result.stdout
    assert result.exit_code == 2


def test_a_finding_or_the_flag_decides_before_what_is_incomplete(kernlint, as_json):
    sides = dump(SPILLS), cut_short(SPILLS)
    assert kernlint("diff", *reversed(sides)).exit_code == 1
    assert kernlint("diff", *reversed(sides), "--fail-on", "error").exit_code == 2
    assert kernlint("diff", *sides, "--allow-incomplete").exit_code == 0
    diff = as_json("diff", *sides, "--allow-incomplete")
    assert (diff["complete"], diff["old"]["complete"], diff["new"]["complete"]) == (False, True, False)
    assert [len(diff["findings"][state]) for state in ("resolved", "unchecked")] == [0, 1]


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_every_finding_that_the_headline_counts_is_shown(kernlint, as_json, form):
    sides = dump("view_update"), dump("hf_llama")
    findings = [finding for each in as_json("diff", *sides)["findings"].values() for finding in each]
    assert any(finding["severity"] == "note" for finding in findings)
    text = kernlint("diff", *sides, "--format", form).stdout
    counted = sum(map(int, re.findall(r"(\d+) \w+ finding", text.splitlines()[0])))
    assert counted == len(findings) == len(re.findall(r"(?:note|warning|error)(?:\[| `)[a-z-]+", text))


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_figure_that_became_unknown_has_its_reason(kernlint, form):
    unread = write("new.log", dump_text(SPILLS).replace("libdevice.rsqrt(", "tl.brand_new("))
    result = kernlint("diff", dump(SPILLS), unread, "--format", form)
    assert re.search(r"unknown in NEW \([\w ,]*registers\): .*brand_new", result.stdout)


def test_without_traces_times_are_predicted(as_json):
    diff = as_json("diff", dump("rmsnorm_2048.no_mix_order"), dump("rmsnorm_2048"))
    fused = diff["kernels"][0]
    assert fused["after"]["time_us"] is None and fused["new"][0]["limited_by"]
    assert 0 < fused["after"]["predicted_us"] < fused["before"]["predicted_us"]
    graphs = as_json("analyze", dump("rmsnorm_2048"))["graphs"]
    assert diff["new"]["totals"]["predicted_us"] == pytest.approx(
        sum(g["predicted_us"] for g in graphs), abs=0.1
    )


@pytest.mark.parametrize(
    "command", [("kernels", "logs"), ("kernels", "logs/a.log"), ("diff", "logs", "logs")]
)
def test_the_output_never_replaces_an_input(kernlint, command):
    write("logs/a.log", dump_text(SPILLS))
    result = kernlint(*command, "-o", "logs/a.log")
    assert (result.exit_code, Path("logs/a.log").read_text()) == (2, dump_text(SPILLS))
