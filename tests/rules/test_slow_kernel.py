import gzip
import json

import pytest

import kernlint
from tests.generated import analyze_text, pointwise
from tests.rules.support import findings, only
from tests.support import dump, trace

RULE = "slow-kernel"
NOISE = "noise = tl.randn(7, x0)\ntl.store(out_ptr0 + (x0), noise * tl.load(in_ptr0 + (x0)))"


def test_it_names_the_limit_and_its_line_and_says_that_no_remedy_is_known(tmp_path):
    report = analyze_text(tmp_path, pointwise("k", NOISE, 1 << 26, in_ptr0="bf16", out_ptr0="bf16"))
    finding = only(RULE, report)
    assert (finding.severity, finding.data["limited_by"], finding.remedies) == ("warning", "arithmetic", ())
    assert "randn" in (tmp_path / "output_code.py").read_text().splitlines()[finding.location.line - 1]
    assert "random numbers" in finding.details[1]
    assert finding.details[-1] == "no remedy is known"


def test_it_yields_to_a_rule_that_explains_the_waste():
    assert findings(RULE, "rotary_trig") == []
    assert only(RULE, kernlint.analyze(dump("rotary_trig"), select=[RULE])).severity == "warning"


def test_it_offers_the_release_that_cures_an_online_softmax():
    remedies = [remedy.summary for finding in findings(RULE, "distill_train") for remedy in finding.remedies]
    assert any("torch 2.15" in summary for summary in remedies)


def timed(tmp_path, name, factor):
    """The report with a trace in which every kernel takes `factor` times as long."""
    document = json.loads(gzip.decompress(trace(name).read_bytes()))
    for event in document["traceEvents"]:
        event["dur"] = event.get("dur", 0) * factor
    (tmp_path / "trace.json").write_text(json.dumps(document))
    return kernlint.analyze(dump(name), profile=tmp_path / "trace.json", select=[RULE])


def test_with_a_trace_the_measured_time_decides(tmp_path):
    assert findings(RULE, timed(tmp_path, "rotary_trig", 0.2)) == []
    assert findings(RULE, timed(tmp_path, "float_argument.cured", 3)) == []  # a kernel of the user's own
    finding = only(RULE, timed(tmp_path, "rotary_trig.cured", 3))
    assert (finding.severity, finding.cost.evidence) == ("warning", "measured")


@pytest.mark.parametrize("name", ["llama_train", "bert_serve", "qwen2_prefill"])
def test_silent_on_healthy_models(name):
    report = kernlint.analyze(dump(name), gpu="h100")
    assert [finding for finding in findings(RULE, report) if finding.reaches("warning")] == []
