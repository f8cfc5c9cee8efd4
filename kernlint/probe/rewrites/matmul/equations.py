"""Any product of two tensors as a batch of matrix products, described by an equation like einsum's."""

from __future__ import annotations

import math
from typing import Any

BROADCAST = "_"  # labels a dimension of size 1 that is left out


class Equation:
    def __init__(self, text: str) -> None:
        operands, self.result = text.split("->")
        self.left, self.right = operands.split(",")
        self.batch = [label for label in self.result if label in self.left and label in self.right]
        self.rows = [label for label in self.result if label not in self.right]
        self.columns = [label for label in self.result if label not in self.left]
        self.inner = [label for label in self.left if label not in self.result + BROADCAST]

    def sizes(self, left: Any, right: Any) -> dict[str, Any]:
        return dict(zip(self.left + self.right, (*left.shape, *right.shape), strict=True))

    def extents(self, left: Any, right: Any) -> list[Any]:
        """The batch, rows, inner size and columns."""
        sizes, groups = self.sizes(left, right), (self.batch, self.rows, self.inner, self.columns)
        return [math.prod(sizes[label] for label in group) for group in groups]

    def matrices(self, left: Any, right: Any) -> tuple[Any, Any]:
        batch, rows, inner, columns = self.extents(left, right)
        return (
            _ordered(left, self.left, self.batch + self.rows + self.inner).reshape(batch, rows, inner),
            _ordered(right, self.right, self.batch + self.inner + self.columns).reshape(
                batch, inner, columns
            ),
        )

    def shaped(self, product: Any, left: Any, right: Any) -> Any:
        sizes, labels = self.sizes(left, right), self.batch + self.rows + self.columns
        whole = product.reshape([sizes[label] for label in labels])
        return whole.permute([labels.index(label) for label in self.result])


def _ordered(tensor: Any, labels: str, order: list[str]) -> Any:
    unused = [at for at, label in enumerate(labels) if label == BROADCAST]
    return tensor.permute(unused + [labels.index(label) for label in order])
