"""The example of each input and constant, which gives a wrapper its types and the values of its symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kernlint.model.run import Layout
from kernlint.parse.wrapper.calls import WrapperCalls
from kernlint.parse.wrapper.drafts import UNFOLLOWED, BufferDraft, Origin, Size, View


class ExampleInputs:
    def __init__(self, seen: Sequence[int | Layout | None]) -> None:
        """`seen` are the inputs that steps really had, by position. They go before the dump's own."""
        self.written: dict[str, Any] = {}  # by the benchmark at the end of the module
        self._seen = seen
        self._constants: dict[str, View] = {}

    def inputs(self, names: Sequence[str], calls: WrapperCalls) -> dict[str, Any]:
        seen = self._seen if len(self._seen) == len(names) else [None] * len(names)
        return {name: self._input(name, real, calls) for name, real in zip(names, seen, strict=True)}

    def constant(self, name: str, calls: WrapperCalls) -> View | None:
        if name not in self._constants and isinstance(self.written.get(name), View):
            self._constants[name] = self._tensor(name, "constant", None, calls)
        return self._constants.get(name)

    def _input(self, name: str, real: int | Layout | None, calls: WrapperCalls) -> Any:
        sample = real if isinstance(real, int) else self.written.get(name)
        if isinstance(sample, int):
            calls.examples[name] = sample
        if isinstance(sample, (int, float)):
            return Size(name)
        if name in self.written and not isinstance(sample, View):
            return UNFOLLOWED
        return self._tensor(name, "input", real if isinstance(real, Layout) else None, calls)

    def _tensor(self, name: str, origin: Origin, real: Layout | None, calls: WrapperCalls) -> View:
        buffer = BufferDraft(name, origin, calls.location, None)
        sample = self.written.get(name) or buffer.layout
        buffer.device, layout = sample.buffer.device, real or sample
        return buffer.lay_out(sample.dtype, layout.shape, layout.strides)
