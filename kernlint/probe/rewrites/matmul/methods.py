"""The ways to compute a product. Each sums in float32 or wider."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from ..nodes import surely
from ..replacement import graph_function, without_autocast
from . import costs
from .equations import Equation
from .small_matrices import small_products


@graph_function
def multiplied(
    method: str, text: str, left: Any, right: Any, bias: Any, alpha: float, beta: float, dtype: Any
) -> Any:
    equation = Equation(text)
    first, second = equation.matrices(left.to(dtype), right.to(dtype))
    is_by_column = bias is not None and bias.ndim == 1 and equation.columns == [equation.result[-1:]]
    if method == "thin":
        product = _Thin.apply(first, second)
    elif method == "gram":
        product = _Gram.apply(first)
    elif is_by_column and surely(first.shape[0] == 1) and surely(bias.shape[0] == second.shape[2]):
        product, bias, alpha = (
            _library(first, second, method == "padded", bias.to(dtype), alpha, beta),
            None,
            1,
        )
    else:
        product, alpha = _library(first, second, method == "padded", None, alpha, 0), 1
    return finished(equation.shaped(product, left, right), bias, alpha, beta, dtype)


def finished(product: Any, bias: Any, alpha: float, beta: float, dtype: Any) -> Any:
    if alpha != 1:
        product = _widened(product) * alpha
    if bias is not None:
        product = torch.add(_widened(product), bias, alpha=beta)
    return product.to(dtype)


def _widened(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _library(first: Any, second: Any, pads: bool, bias: Any, alpha: float, beta: float) -> Any:
    inner, columns = second.shape[1:]
    more_inner, more_columns = (costs.padding_for(size, first.dtype) * pads for size in (inner, columns))
    first, second = _padded(first, 0, more_inner), _padded(second, more_inner, more_columns)
    if bias is not None:
        bias = F.pad(bias, (0, more_columns)) if more_columns else bias
        product = torch.addmm(bias, first.squeeze(0), second.squeeze(0), alpha=alpha, beta=beta)
    elif alpha != 1:  # before the rounding, where float16 could overflow
        product = torch.baddbmm(first.new_zeros(()), first, second, alpha=alpha, beta=0)
    else:
        product = _matmul(first, second)
    return product[..., :columns] if more_columns else product


def _matmul(first: Any, second: Any) -> Any:
    return first.squeeze(0).mm(second.squeeze(0))[None] if surely(first.shape[0] == 1) else first.bmm(second)


def _padded(matrices: Any, rows: int, columns: int) -> Any:
    if not (rows or columns):
        return matrices
    if surely(matrices.stride(1) == 1):  # keep its layout, so that the copy transposes nothing
        return F.pad(matrices.mT, (0, rows, 0, columns)).mT
    return F.pad(matrices, (0, columns, 0, rows))


def _by_best_method(first: Any, second: Any) -> Any:
    method = costs.method_for([*first.shape, second.shape[2]], first.dtype)
    if method == "sum":
        return (_widened(first)[..., None] * _widened(second)[:, None]).sum(2)
    return small_products(first, second) if method == "tiles" else _matmul(first, second)


class _Thin(torch.autograd.Function):
    """Each of the three products has other sizes, and so its own best method."""

    @staticmethod
    def forward(ctx: Any, first: Any, second: Any) -> Any:
        ctx.save_for_backward(first, second)
        # A view that is made in here could not be written to.
        return _by_best_method(first, second).clone(memory_format=torch.contiguous_format)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        first, second = ctx.saved_tensors
        grad, (needs_first, needs_second) = grad.to(first.dtype), ctx.needs_input_grad
        return (
            _gradient(first, grad, second.mT) if needs_first else None,
            _gradient(second, first.mT, grad) if needs_second else None,
        )


class _Gram(torch.autograd.Function):
    """The products of a matrix's rows with each other. One product gives the gradient of both operands."""

    @staticmethod
    def forward(ctx: Any, rows: Any) -> Any:
        ctx.save_for_backward(rows)
        return _by_best_method(rows, rows.mT).clone(memory_format=torch.contiguous_format)

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Any) -> Any:
        (rows,) = ctx.saved_tensors
        return _gradient(rows, (grad + grad.mT).to(rows.dtype), rows)


def _gradient(operand: Any, first: Any, second: Any) -> Any:
    """In the operand's layout."""
    if surely(operand.stride(1) == 1) and not surely(operand.stride(2) == 1):
        return _by_best_method(second.mT, first.mT).mT.to(operand.dtype)
    return _by_best_method(first, second).to(operand.dtype)
