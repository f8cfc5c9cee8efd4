"""Findings outside the graphs, on the loops of fixtures/programs/eager/loops.py."""

import pytest

import kernlint
from kernlint.engine.suppression import Ignore
from tests.rules.support import findings, only
from tests.step.support import captured, line_of, report_on
from tests.support import analyzed

RULES = ("eager-work", "unfused-optimizer", "host-copy", "eager-sync")


def loop(name):
    return report_on(f"eager/{name}")


def lines(finding):
    return {place.user_line.line for place in finding.occurrences}


@pytest.mark.parametrize(
    ("name", "rule", "at", "remedy"),
    [
        ("eager_loss", "eager-work", "30 * torch.tanh", "compile the function"),
        ("nucleus", "eager-work", "probs.masked_fill", "compile the function"),
        ("many_launches", "eager-work", ".mean()).tanh()", "compile the function"),
        ("average_by_hand", "eager-work", "0.99 * means", "torch._foreach_"),
        ("causal_mask", "eager-work", "hidden.triu", "build it once"),
        ("packed_mask", "eager-work", "~same", "inside the compiled function"),
        ("foreach", "unfused-optimizer", "optimizer.step()", "fused=True"),
        ("one_by_one", "unfused-optimizer", "optimizer.step()", "fused=True"),
        ("rmsprop", "unfused-optimizer", "optimizer.step()", "compile the optimizer's step"),
        ("lion", "unfused-optimizer", "weight.mul_", "compile the optimizer's step"),
        ("logged_norms", "eager-sync", "norm().item()", "keep the values as tensors"),
    ],
)
def test_a_fault_draws_one_warning_at_its_line(name, rule, at, remedy):
    (finding,) = (each for each in loop(name).findings if each.rule in RULES)
    assert (finding.rule, finding.severity, finding.user_line.line) == (rule, "warning", line_of(at))
    assert remedy in finding.remedies[0].summary
    assert 0 < finding.cost.time_us < loop(name).program.step.wall_us


@pytest.mark.parametrize("name", ["fused", "healthy", "small", "large_batch", "compiled_loss", "greedy"])
def test_a_sound_loop_draws_no_warning(name):
    assert [each.rule for each in loop(name).findings if each.rule in RULES and each.reaches("warning")] == []
    assert loop(name).skipped == ()


@pytest.mark.parametrize("name", ["overlapped", "scheduled_lr", "eager_loop", "item_breaks"])
def test_collectives_and_what_dynamo_gave_up_on_are_left_to_others(name):
    assert [each.rule for each in report_on(name).findings if each.rule in RULES] == []


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [("eager-work", "eager_loss", "compiled_loss"), ("unfused-optimizer", "foreach", "fused")],
)
def test_the_cost_is_near_what_a_capture_of_the_remedy_gains(rule, before, after):
    cost, then, now = only(rule, loop(before)).cost, loop(before).program.step, loop(after).program.step
    assert cost.time_us == pytest.approx(then.wall_us - now.wall_us, rel=0.25)
    assert cost.memory_bytes == pytest.approx(then.peak_bytes - now.peak_bytes, rel=0.25)


def test_a_stretch_has_all_its_lines_and_its_gradients():
    finding = only("eager-work", loop("eager_loss"))
    assert lines(finding) == {line_of("30 * torch.tanh") + offset for offset in (-1, 0, 1)}
    assert "tanh_backward" in finding.data["ops"]


def test_a_block_mask_is_found_in_a_capture_that_names_no_blocks():
    finding = only("eager-work", report_on("eager_block_mask"))
    assert (finding.data["mask"], finding.remedies[0].code) == (
        (4, 8192, 8192),
        "torch.compile(create_block_mask)",
    )
    assert 0.5 < finding.cost.time_us / (4190 - 890) < 1.5  # as measured on an H100


def test_each_way_of_copying_is_offered_only_what_it_lacks():
    found = {each.user_line.line: each for each in loop("copies").findings if each.rule in RULES}
    assert {(each.rule, each.severity) for each in found.values()} == {("host-copy", "warning")}
    offers_pinning = {at: any("pin" in r.summary for r in each.remedies) for at, each in found.items()}
    assert offers_pinning == {
        line_of("batch.cuda()"): True,
        line_of("staging.copy_"): False,
        line_of(".cpu()"): True,
    }
    assert found[line_of(".cpu()")].data["bytes"] == 16384 * 2048 * 4


def test_the_step_has_the_time_that_its_waits_cost():
    step, waits = loop("logged_norms").program.step, only("eager-sync", loop("logged_norms"))
    assert (waits.data["waits"], loop("fused").program.step.waiting_us) == (16, 0)
    assert step.waiting_us == pytest.approx(waits.cost.time_us, abs=0.1)


@pytest.mark.parametrize(
    ("rule", "name"),
    [*zip(RULES, ("eager_loss", "foreach", "copies", "logged_norms"), strict=True)],
)
def test_an_ignored_file_leaves_nothing(rule, name):
    report = kernlint.analyze(
        captured(f"eager/{name}"), ignored_places=[Ignore(rule, None, "*/loops.py", "/")]
    )
    assert (findings(rule, report), report.ignored > 0) == ([], True)


def test_what_one_layers_graph_saves_counts_for_every_layer():
    finding, scores = only("unfused-attention", loop("layers")), 4 * 16 * 2048 * 2048 * 2
    assert 12 * scores < finding.cost.memory_bytes < loop("layers").program.step.peak_bytes


def test_a_graphs_memory_counts_only_where_the_run_peaks():
    program = loop("eager_loss").program
    assert "eager" in program.whole_step.memory.peak_in
    for analysis in program.analyses:
        assert analysis.step_drops({analysis.graph.id: 64 << 20}) == 0
    alone = analyzed("upcast_logits").analyses[0]
    assert alone.step_drops({alone.graph.id: 64 << 20}) > 0


@pytest.mark.parametrize(("rule", "at"), [("unaligned-matmul", "odd(hidden"), ("fp32-matmul", "wide(hidden")])
def test_an_eager_matmul_has_the_faults_of_a_compiled_one(rule, at):
    finding = only(rule, loop("slow_heads"))
    assert (finding.severity, finding.user_line.line) == ("warning", line_of(at))
    assert [remedy.kind for remedy in finding.remedies] == ["source"]


def test_tf32_is_offered_for_what_it_gains_and_not_where_it_is_on():
    gained = loop("slow_heads").program.step.gpu_us - loop("tf32_head").program.step.gpu_us
    assert only("fp32-matmul", loop("slow_heads")).cost.time_us == pytest.approx(gained, rel=0.05)
    assert findings("fp32-matmul", loop("tf32_head")) == []


def test_a_break_that_only_some_steps_pass_counts_by_its_frequency():
    finding = only("graph-break", loop("rare_break"))
    assert finding.data["eager_ops"] == 16 / 4 and finding.cost.time_us > 0
