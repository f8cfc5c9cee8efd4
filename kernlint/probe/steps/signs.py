"""The signs by which `steps` knows that a program has gone once round its loop."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Hashable, Sequence
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..hooks import running_frames

_LEAVES_WATCHED = 8
_INPUTS_SEARCHED = 64
_MOST_LAYERS = 256


class _Visited:
    """Marks a frame in its `f_trace`. Keeping the frame instead would keep its tensors alive."""

    def __init__(self, tracer: Any, purpose: str) -> None:
        self.tracer, self.purpose = tracer, purpose

    def __call__(self, frame: FrameType, event: str, arg: Any) -> Any:
        if self.tracer is not None:  # a debugger's
            self.tracer = self.tracer(frame, event, arg) or self.tracer
        return self


def first_visit(frame: FrameType, purpose: str) -> bool:
    mark: Any = frame.f_trace
    while isinstance(mark, _Visited):
        if mark.purpose == purpose:
            return False
        mark = mark.tracer
    frame.f_trace = _Visited(frame.f_trace, purpose)
    return True


class LoopDetector:
    """Notices that the program has come back to a call that it has made before."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def repeats(self, what: Hashable) -> bool:
        """`what` tells apart calls from one place, such as those of a model's blocks."""
        # Without its own frame, which would make a cycle that keeps every caller's tensors alive.
        frames = list(islice(running_frames(), 1, None))
        modules = [i for i, frame in enumerate(frames) if frame.f_code.co_name == "_wrapped_call_impl"]
        if modules:  # all that one call of the outermost module runs is one call
            if not first_visit(frames[modules[-1]], f"loop {id(self)}"):
                return False
            frames = frames[modules[-1] + 1 :]
        # Dynamo gives a function new code at each compile, and torch takes other paths on a first call.
        torch_folder = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
        places = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
        key = what, tuple(place for place in places if not place[0].startswith((torch_folder, "<eval")))
        repeated = key in self._seen
        if repeated:
            self._seen.clear()
        self._seen.add(key)
        return repeated


def first_parameter(inputs: Sequence[Any]) -> int | None:
    parameter = sys.modules["torch"].nn.Parameter
    return next((id(value) for value in inputs[:_INPUTS_SEARCHED] if isinstance(value, parameter)), None)


class PlainLayers:
    """Tells the layers of a model whose weights are plain tensors from the rounds of a loop.

    A layer takes over from the call before it, with other weights. A round begins when they come again.
    """

    def __init__(self) -> None:
        self._before: dict[str, list[_Given]] = {}  # by graph
        self._results: weakref.WeakSet[Any] = weakref.WeakSet()  # storages
        self._in_this_round: list[_Given] = []
        self._layers = 0

    def returned(self, outputs: Sequence[Any]) -> None:
        self._results.update(each.storage() for each in _matrices(outputs))

    def is_next_layer(self, graph: str, inputs: Sequence[Any]) -> bool:
        every = _matrices(inputs)
        now = [each for each in every if each.storage() not in self._results]
        before, self._before[graph] = self._before.get(graph), now
        if before is None:
            self._in_this_round += now
        if before is None or self._layers > _MOST_LAYERS:  # they never came again, and so were data
            return False
        alive = [each for each in before if each.storage() is not None]
        takes_over = len(now) < len(every) or len(alive) < len(before)
        shared = sum(each.bytes for each in alive if each in now)
        replaced = sum(each.bytes for each in alive if each not in now)
        fresh = [each for each in now if each not in before]
        again = sum(each.bytes for each in fresh if each in self._in_this_round)
        if takes_over and replaced > shared and 2 * again < replaced:
            self._in_this_round += fresh
            self._layers += 1
            return True
        self._in_this_round, self._layers = list(now), 0
        return False


class _Given(NamedTuple):
    storage: Any  # a weak reference
    offset: int
    bytes: int


def _matrices(values: Sequence[Any]) -> list[_Given]:
    torch, found = sys.modules["torch"], []
    for value in values[:_INPUTS_SEARCHED]:
        if (
            isinstance(value, torch.Tensor)
            and value.dim() > 1
            and value.dtype not in (torch.int64, torch.bool)
        ):
            with contextlib.suppress(RuntimeError):  # it has no storage
                found.append(
                    _Given(weakref.ref(value.untyped_storage()), value.storage_offset(), value.nbytes)
                )
    return found


class WatchedWeights:
    """A few of the tensors that the program trains, watched for what an update does to them."""

    def __init__(self) -> None:
        self._leaves: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._after_backward: dict[int, tuple[int, tuple[int, int] | None]] = {}

    def notice(self, inputs: Sequence[Any]) -> None:
        for value in inputs[:_INPUTS_SEARCHED]:
            if len(self._leaves) >= _LEAVES_WATCHED:
                return
            if getattr(value, "requires_grad", False) and value.is_leaf and id(value) not in self._leaves:
                self._leaves[id(value)] = value
                self._after_backward.pop(id(value), None)  # a dead tensor's, which had the same id

    def remember(self) -> None:
        self._after_backward = self._states()

    def accumulating(self) -> bool:
        """Whether the last backward pass left gradients for a later one to add to."""
        return not self._after_backward or any(gradient for _, gradient in self._after_backward.values())

    def change(self) -> str | None:
        """What has changed since `remember`, told once: "weights", "gradients" or nothing."""
        if not self._after_backward:
            return None
        now = self._states()
        pairs = [(before, now[key]) for key, before in self._after_backward.items() if key in now]
        if all(before == after for before, after in pairs):
            return None
        self._after_backward = {}
        return "weights" if any(before[0] != after[0] for before, after in pairs) else "gradients"

    def _states(self) -> dict[int, tuple[int, tuple[int, int] | None]]:
        return {
            key: (leaf._version, None if leaf.grad is None else (id(leaf.grad), leaf.grad._version))
            for key, leaf in self._leaves.items()
            if leaf.is_leaf and not leaf.is_inference()
        }


class StepFunction:
    """A function that the user named, as `train_step`, `Trainer.step`, `train.py:step` or `lib.loop:step`."""

    def __init__(self, text: str) -> None:
        file, _, self._name = text.rpartition(":")
        if file and not file.endswith(".py"):  # a module
            file = file.replace(".", os.sep) + ".py"
        self._file = file and os.path.normpath(file)
        self._last_name = self._name.rpartition(".")[2]

    def matches(self, code: CodeType) -> bool:
        if code.co_name != self._last_name:
            return False
        in_class = "." + getattr(code, "co_qualname", self._name)  # Python 3.10 knows only the last name
        in_file = not self._file or (
            (os.sep + code.co_filename).endswith(os.sep + self._file)
            or os.path.realpath(code.co_filename) == os.path.realpath(self._file)
        )
        return in_file and in_class.endswith("." + self._name)

    def frame(self) -> FrameType | None:
        """Its outermost frame on the stack."""
        frames = [frame for frame in running_frames() if self.matches(frame.f_code)]
        return frames[-1] if frames else None
