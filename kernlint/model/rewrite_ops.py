"""The custom ops that `rewrite=` leaves in generated code."""

from __future__ import annotations

# As a script's `kernlint.apply` registers them, and as verify does.
_NAMESPACES = ("kernlint", "kernlint_probe")
LOSSES = ("linear_loss", "linear_loss_whole")  # the second keeps the logits' gradient for the backward pass


def rewrite_op(target: str) -> str | None:
    """Its name, if a call is of one of them."""
    namespace, _, name = target.rpartition(".")
    return name if namespace in _NAMESPACES else None
