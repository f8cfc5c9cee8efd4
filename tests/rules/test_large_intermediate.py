import pytest

from tests.rules.support import only
from tests.support import analyzed

RULE = "large-intermediate"


@pytest.mark.parametrize(
    ("name", "kind", "remedy"),
    [
        ("scatter_one_hot_matmul", "one-hot", "F.embedding"),
        ("one_hot_trained", "one-hot", "F.embedding"),
        ("torch_2.16/one_hot_trained", "one-hot", "F.embedding"),
        ("scatter_labels", "scattered", "as integers"),
        ("torch_2.16/scatter_labels", "scattered", "as integers"),
        ("gathered_log_probs", "scattered", 'reduction="none"'),
    ],
)
def test_other_label_matrices(name, kind, remedy):
    finding = only(RULE, f"variants/{name}")
    assert (finding.severity, finding.data["kind"], finding.data["shape"]) == ("warning", kind, (4096, 32000))
    assert remedy in finding.remedies[-1].summary
    assert finding.remedies[0].rewrite == (["loss"] if name == "gathered_log_probs" else None)


def test_the_remedy_for_a_gather_drops_the_peak_as_promised():
    before, after = (
        analyzed(f"variants/{n}").program.step.peak_bytes
        for n in ("gathered_log_probs", "cross_entropy_log_probs")
    )
    assert only(RULE, "variants/gathered_log_probs").cost.memory_bytes == pytest.approx(
        before - after, rel=0.02
    )


def test_logits_that_are_only_reduced_warn_by_their_memory():
    finding = only(RULE, "variants/evaluation_loss")
    assert (finding.severity, finding.data["kind"], finding.cost.time_us) == ("warning", "logits", None)
