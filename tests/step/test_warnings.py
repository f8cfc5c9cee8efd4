"""torch's own warnings in a plain log."""

import re

import pytest

import kernlint
from kernlint.inputs.torch_warnings import WarningReader
from tests.support import analyzed, dump_text, run_kernlint

RULES = {"graph-break", "recompile-limit", "cudagraph-skip", "cudagraph-rerecord"}
PREFIX = "W1225 12:10:35.273000 5626 torch/_inductor/cudagraph_utils.py:343] [__cudagraphs] "
RERECORD = (
    "CUDAGraph supports dynamic shapes by recording a new graph for each distinct input size. Recording too "
    "many CUDAGraphs may lead to extra overhead. We have observed 9 distinct sizes. Please consider\n"
)
BREAK = """\
Graph break in user code at /src/model.py:9
Graph Break Reason: {opening}

{reason}
  Explanation: Dynamo does not know how to trace it
  Hint: Avoid it.

User code traceback:
  File "/src/model.py", line 9, in forward
    report(x)
  File "{inner}", line 3, in report
    print(x)
"""


def ours(report):
    return [finding for finding in report.findings if finding.rule in RULES]


def warnings_only(name):
    return "".join(line for line in dump_text(name).splitlines(True) if "__output_code" not in line)


def compiler_events(text, lines_a_block=10**6):
    reader, lines = WarningReader("log"), text.encode().splitlines(True)
    for start in range(0, len(lines), lines_a_block):
        if reader.wants(block := b"".join(lines[start : start + lines_a_block])):
            reader.read(block, start + 1)
    found = reader.finish()
    return found.compiler_events if found else ()


def gist(found):
    return [(each.kind, each.reason, str(each.line), each.function, each.count) for each in found]


@pytest.mark.parametrize(
    ("name", "rule", "line", "words"),
    [
        ("item_breaks", "graph-break", "item_breaks.py:15", "Tensor.item()"),
        ("decode_cache_skip", "cudagraph-skip", "decode_cache_skip.py:19", "mutated inputs (12 instances)"),
        ("scheduled_lr", "recompile-limit", "adam.py:214", "step hit the recompile limit of 4"),
    ],
)
def test_a_reported_fault_draws_a_warning_and_its_cure_none(name, rule, line, words):
    [finding] = ours(analyzed(name))
    assert (finding.rule, finding.severity) == (rule, "warning")
    assert str(finding.occurrences[0].user_line).endswith(line) and words in finding.message
    assert ours(analyzed(f"{name}.cured")) == []


def test_the_limit_replaces_the_note_on_recompiles_and_names_the_cure():
    findings = {finding.rule: finding for finding in analyzed("scheduled_lr").findings}
    assert "recompile" not in findings
    assert "lr=torch.tensor" in findings["recompile-limit"].remedies[0].summary


def test_one_break_among_long_graphs_is_a_note(tmp_path):
    (tmp_path / "log").write_text(
        warnings_only("item_breaks") + dump_text("llama_train") + dump_text("dit_train")
    )
    assert [finding.severity for finding in ours(kernlint.analyze(tmp_path / "log"))] == ["note"]


@pytest.mark.parametrize("form", ["text", "sarif", "html"])
def test_a_log_with_no_code_is_still_told_of_its_warnings(tmp_path, form):
    (tmp_path / "train.log").write_text(warnings_only("scheduled_lr") + PREFIX + RERECORD)
    done = run_kernlint("analyze", tmp_path / "train.log", "--format", form, "-o", tmp_path / "out")
    assert done.returncode == 1, done.stderr
    assert all(rule in (tmp_path / "out").read_text() for rule in ("recompile-limit", "cudagraph-rerecord"))


@pytest.mark.parametrize("name", ["item_breaks", "decode_cache_skip", "scheduled_lr"])
def test_ranks_blocks_and_missing_prefixes_change_nothing(name):
    text = warnings_only(name)
    expected = gist(compiler_events(text))
    assert len(expected) == 1
    ranks = "".join(f"[default{n}]:[rank{n}]:{line}" for line in text.splitlines(True) for n in range(3))
    bare = re.sub(r"(?m)^W\d{4} \S+ \d+ \S+\] (\[\S+\] ?)?", "", text) + "step 1: loss 2.5\n"
    for variant in (compiler_events(ranks), compiler_events(text, lines_a_block=1), compiler_events(bare)):
        assert gist(variant) == expected


@pytest.mark.parametrize(
    ("opening", "reason", "inner", "expected"),
    [
        (
            "Encountered graph break",
            "Failed to trace builtin operator",
            "/src/log.py",
            ("graph-break", "/src/log.py:3"),
        ),
        (
            "Failed to handle graph break gracefully. Skipping the function and falling back to eager.",
            "Failed to trace builtin operator",
            "/venv/site-packages/lib/log.py",
            ("eager-frame", "/src/model.py:9"),
        ),
        (
            "Encountered",
            "Call to `torch._dynamo.graph_break()`",
            "/venv/site-packages/torch/optim/adam.py",
            None,
        ),
    ],
)
def test_the_log_of_graph_breaks(opening, reason, inner, expected):
    prefix = "V1225 12:10:35.273000 56 torch/_dynamo/symbolic_convert.py:5122] [0/0] [__graph_breaks] "
    lines = BREAK.format(opening=opening, reason=reason, inner=inner).splitlines(True)
    found = compiler_events("".join(prefix + line for line in lines))
    assert [(each.kind, str(each.line), each.reason) for each in found] == (
        [(*expected, reason)] if expected else []
    )


@pytest.mark.parametrize(
    ("message", "severity", "remedy"),
    [
        ("skipping cudagraphs due to skipping cudagraphs due to cpu device (arg0_1)", "warning", "one GPU"),
        (
            "skipping cudagraph due to function 3 exceeding max re-recording limit (=128)",
            "warning",
            "addresses",
        ),
        ("skipping cudagraphs due to ['non-Tensor inputs']", "warning", "move what torch names"),
        ("skipping cudagraphs due to config.triton.cudagraph_skip_dynamic_graphs=True.", "note", "move what"),
    ],
)
def test_each_reason_for_a_skip_has_its_remedy(tmp_path, message, severity, remedy):
    (tmp_path / "log").write_text(f"{PREFIX}{message}\n" + dump_text("decode_cache_skip.cured"))
    [finding] = ours(kernlint.analyze(tmp_path / "log"))
    assert finding.severity == severity and remedy in finding.remedies[0].summary
    assert "skipping" not in finding.message
