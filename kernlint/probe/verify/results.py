"""What the compiled functions took and gave in the first step, small enough to keep.

A tensor is kept as a checksum of its bits and a count sketch: sums of its elements under fixed random
signs. Every element counts, and the distance between two sketches estimates that between the tensors.
The functions are watched as the user calls them, because what a graph saves for backward may change.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import events
from ..hooks import guarded

_BUCKETS = 61  # a prime, so that they do not line up with a tensor's columns
_CHUNK_ELEMENTS = 1 << 22  # bounds the memory taken from a program that may have little to spare
_MOST_TENSORS = 8192
_MOST_TENSORS_WITHOUT_GRADIENTS = 2048
_VIEWS_TO_BACKWARD_NODE = 4
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Results:
    def __init__(self, on_call: Callable[[], object]) -> None:
        self.calls: list[dict[str, Any]] = []
        self._room = _MOST_TENSORS
        self._stepped = False
        self._on_call = on_call
        self.elements = 0  # of the batches that compiled functions have been given so far
        events.subscribe("backward_end", self._after_backward)

    def note_step(self) -> None:
        """From here only training calls count: a program may evaluate before it trains."""
        self._stepped = True

    @property
    def is_closed(self) -> bool:
        return self._room <= 0

    def close(self) -> None:
        self._room = 0

    def watch(self, compiled: Any, example_inputs: list[Any]) -> Any:
        if not isinstance(compiled, types.FunctionType):
            return compiled
        batches = [at for at, value in enumerate(example_inputs) if _is_batch(value)]

        @functools.wraps(compiled)
        def call(*args: Any) -> Any:
            before = self._room > 0 and self._before_call(args)
            outputs = compiled(*args)
            self.elements += sum(args[at].numel() for at in batches if type(args[at]) is torch.Tensor)
            if before:
                self._after_call(*before, outputs)
            return outputs

        return call

    @guarded
    def _before_call(self, args: Any) -> Any:
        if not _readable():
            return None
        inputs = list(_tensors(args))
        trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        # A long evaluation before training must leave room for the gradients.
        enough = self._stepped or self._room < _MOST_TENSORS - _MOST_TENSORS_WITHOUT_GRADIENTS
        if enough and not trains:
            return None
        return self._summaries(inputs), [(tensor, _version(tensor)) for tensor in inputs], _precision()

    @guarded
    def _after_call(self, inputs: Any, versions: Any, precision: list[str], returned: Any) -> None:
        outputs = list(_tensors(returned))
        updated = [tensor for tensor, version in versions if _version(tensor) != version]
        results = self._summaries(outputs + updated)
        self.calls.append({"kind": "output", "inputs": inputs, "results": results, "precision": precision})
        if node := _backward_node(outputs):
            node.register_hook(torch.compiler.disable(self._after_gradients))
        self._on_call()

    @guarded
    def _after_gradients(self, gradients: Any, upstream: Any) -> None:
        if self._room > 0 and _readable():
            inputs, results = (self._summaries(list(_tensors(group))) for group in (upstream, gradients))
            self.calls.append({"kind": "gradient", "inputs": inputs, "results": results, "precision": []})
            self._on_call()

    def _after_backward(self) -> None:
        if any(call["kind"] == "gradient" for call in self.calls):
            self.close()  # once the weights have moved, rounding differences grow without bound
            self._on_call()

    def _summaries(self, tensors: list[Any]) -> list[dict[str, Any]]:
        self._room -= len(tensors)
        with (
            torch.no_grad(),
            torch._C.DisableTorchFunction(),
            torch.utils._python_dispatch._disable_current_modes(),
        ):
            return [summarize(tensor) for tensor in tensors]


def _is_batch(value: Any) -> bool:
    """Dynamo marks a module's parameters and buffers as static."""
    is_state = isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")
    return isinstance(value, torch.Tensor) and not is_state


def summarize(tensor: Any) -> dict[str, Any]:
    values = tensor.detach()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    signs = torch.Generator().manual_seed(0)  # the program's own random stream is left alone
    sketch = torch.zeros(_BUCKETS, dtype=torch.float64, device=values.device)
    checksum, not_finite = torch.zeros(2, dtype=torch.int64, device=values.device).unbind()
    for chunk in _chunks(values):
        bits = chunk.view(_INTEGERS[chunk.element_size()]).long()
        odd = torch.arange(1, 2 * len(bits), 2, device=bits.device)
        checksum = checksum * 1000003 + ((bits ^ (bits >> 31)) * odd).sum()
        numbers = chunk.double()
        not_finite = not_finite + (~numbers.isfinite()).sum()
        numbers = torch.nn.functional.pad(numbers.nan_to_num(0, 0, 0), (0, -len(numbers) % _BUCKETS))
        rows = numbers.view(-1, _BUCKETS)
        flips = torch.randint(2, (len(rows), 1), generator=signs, device="cpu").to(rows.device)
        sketch += (rows * (2 * flips - 1)).sum(0)
    return {
        "shape": list(tensor.shape),
        "dtype": str(values.dtype).removeprefix("torch."),
        "checksum": int(checksum),
        "not_finite": int(not_finite),
        "sketch": [value if math.isfinite(value) else 0.0 for value in sketch.tolist()],
    }


def _chunks(values: Any) -> Iterator[Any]:
    """The elements in logical order, cut by shape alone, so that strides make no difference."""
    values = values.squeeze()
    if values.numel() > _CHUNK_ELEMENTS:
        for part in values.split(max(1, _CHUNK_ELEMENTS * len(values) // values.numel())):
            yield from _chunks(part)
    elif values.numel():
        yield values.clone(memory_format=torch.contiguous_format).view(-1)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor):
        if hasattr(value, "trigger_wait"):  # the result of a collective that may not have arrived
            yield from _tensors(value.trigger_wait())
        elif hasattr(value, "__tensor_flatten__"):  # a DTensor's shard, quantized data, lazy logits
            yield from _tensors([getattr(value, name) for name in value.__tensor_flatten__()[0]])
        elif _has_values(value):
            yield value


def _has_values(tensor: Any) -> bool:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return False
    return bool(tensor.untyped_storage().size())  # FSDP frees a parameter's memory and keeps its shape


def _readable() -> bool:
    """DDP calls compiled parts on fake tensors while it traces, and a capture computes nothing."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return False
    return torch._guards.TracingContext.try_get() is None


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _precision() -> list[str]:
    """Narrow types that the call may compute in, whatever its inputs and outputs are."""
    narrow = [
        str(torch.get_autocast_dtype(device)).removeprefix("torch.")
        for device in ("cuda", "cpu")
        if torch.is_autocast_enabled(device)
    ]
    return [*narrow, "tf32"] if torch.cuda.is_initialized() and _uses_tf32() else narrow


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def _backward_node(outputs: list[Any]) -> Any:
    for output in outputs:
        node = output.grad_fn
        for _ in range(_VIEWS_TO_BACKWARD_NODE):
            if node is None:
                break
            if node.name() == "CompiledFunctionBackward":
                return node
            node = node.next_functions[0][0] if node.next_functions else None
    return None
