import pytest

from tests.generated import analyze_text
from tests.rules.support import only
from tests.support import dump_text

RULE = "dense-attention-mask"


@pytest.mark.parametrize(
    "name", ["tril_mask", "additive_mask", "torch_2.16/additive_mask", "odd_length_mask"]
)
def test_a_causal_mask_is_known_however_it_is_written(name):
    finding = only(RULE, f"variants/{name}")
    assert (finding.severity, finding.data["pattern"]) == ("warning", "causal")
    assert finding.remedies[1].summary == "pass is_causal=True and no mask"


@pytest.mark.parametrize(
    ("name", "pattern", "severity", "skippable"),
    [
        ("variants/upper_mask", "positional", "warning", 0.47),
        ("variants/long_window_mask", "positional", "warning", 0.47),
        ("llama_train", "positional", "warning", 0.47),
        ("hf_llama", "positional", "note", 0.38),
        ("hf_t5", "open", "warning", 0),
    ],
)
def test_any_other_is_costed_by_the_blocks_that_it_hides(name, pattern, severity, skippable):
    """A triangle of n x n blocks hides (n - 1) / 2n of them."""
    finding = only(RULE, name)
    assert (finding.severity, finding.data["pattern"]) == (severity, pattern)
    assert finding.data["skippable_share"] == pytest.approx(skippable, abs=0.03)
    assert finding.cost.time_us > 0


def test_a_mask_that_arrives_whole_has_no_known_time():
    finding = only(RULE, "variants/given_mask")
    assert (finding.severity, finding.data["pattern"], finding.cost.time_us) == ("note", "given", None)


@pytest.mark.parametrize(("old", "new"), [("tmp0 >= tmp1", "tmp0 > tmp1"), ("-65536.0", "-1.0")])
def test_a_mask_that_is_nearly_causal_is_not_called_so(tmp_path, old, new):
    report = analyze_text(tmp_path, dump_text("causal_mask").replace(old, new))
    assert only(RULE, report).data["pattern"] == "positional"
