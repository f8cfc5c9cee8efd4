"""An output layer and its loss, computed together so that the logits are never whole in memory."""

from ..replacement import Matcher
from . import match

MATCHERS: dict[str, Matcher] = {
    "cross_entropy": match.cross_entropy,
    "nll_loss": match.cross_entropy,
    "gather": match.chosen_log_softmax,
    "getitem": match.chosen_log_softmax,
    "sub": match.chosen_less_logsumexp,
}
