"""What the checks of the loss rewrite share."""

import contextlib
from unittest import mock

import torch
from harness import DEVICE, NARROW, assert_as_exact, left_alone, rewriting, rewritten

from kernlint.probe.rewrites.loss import exponentials, op

# The exponentials need float32's range, which in the interpreter only float32 has.
FUSED = NARROW if DEVICE == "cuda" else torch.float32
WAYS = [(NARROW, False), (torch.float32, False), (FUSED, True)]


@contextlib.contextmanager
def small_chunks(fused):
    def suits(hidden, dtype, formula, real=exponentials.suits):
        return fused and (real(hidden, dtype, formula) if DEVICE == "cuda" else not formula.smoothing)

    with (
        mock.patch.multiple(op, CHUNK_LOGITS=0, CHUNK_ROWS=8, ROW_MULTIPLE=4),
        mock.patch.object(exponentials, "suits", suits),
    ):
        yield


def layer(dtype=torch.float32, shape=(2, 5), classes=37, width=16, spread=1.0):
    """A hidden state, a weight, a bias and labels."""
    hidden = torch.randn(*shape, width) * spread
    weight, bias = torch.randn(classes, width) / width**0.5, torch.randn(classes)
    floats = [each.to(DEVICE, dtype).requires_grad_() for each in (hidden, weight, bias)]
    return *floats, torch.randint(classes, shape).to(DEVICE)


def wide(tensor):
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def with_ignored(labels, share=0.3, value=-100):
    return labels.masked_fill(torch.rand(labels.shape).to(DEVICE) < share, value)


def assert_rewritten(function, *inputs, count=1, **options):
    with rewriting("loss", **options) as sites:
        assert_as_exact(function, torch.compile(function, fullgraph=True), *inputs)
    assert len(rewritten(sites)) == count and not left_alone(sites), sites


def assert_left_alone(reason, function, *inputs, **options):
    """With no reason, it is not even a near match."""
    with rewriting("loss", **options) as sites:
        assert_as_exact(function, torch.compile(function, fullgraph=True), *inputs)
    assert not rewritten(sites) and [reason in each for each in left_alone(sites)] == [True] * bool(reason), (
        sites
    )


@contextlib.contextmanager
def raises(words):
    try:
        yield
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"nothing said {words!r}")
