"""What an error means: its line, whether the program, torch or kernlint caused it, and the way round."""

from __future__ import annotations

import os
import re
import traceback
from typing import NamedTuple

from .. import events
from ..target import TargetError
from .stacks import Line, Stack, file_and_line, most_telling, owner, parse_stack, stack_of

_DECIDES_SHAPE = re.compile(
    r"DecidesShape|DataDependentOutput|DynamicOutputShape"
    r"|NoneType' object has no attribute '(ignore_fresh|create_unbacked)"
)
_IS_EXTENSION = re.compile(
    r"UnsupportedOperator|fake impl|data pointer|"
    r"CUDA_HOME|CUDA error|CUDA driver|cuDNN error|libcuda|undefined symbol|nvcc|NVML"
)
_MEETS_A_FAKE = re.compile(
    r"FakeTensor|[Ff]ake (tensor|mode)|'Meta' backend|FakeProcessGroup|[Bb]ackend fake"
)
_TWO_DEVICES = re.compile(r"two different devices|on the same device")  # an error on a GPU too
_COUNTS_GPUS = re.compile(r"(?i)world[ _]size|machine only has|device ordinal|device_count|\b\d+ GPUs")
# Dynamo's names for an error of the code that it traces, or for what `fullgraph=True` forbids.
_FROM_TRACED_CODE = re.compile(
    r"^(TorchRuntimeError|Unsupported|UserError|Observed\w+|FailOnRecompileLimitHit|ConstraintViolationError"
    r"|GuardOnDataDependentSymNode|InvalidBackend):",
    re.MULTILINE,
)
_FROM_THE_COMPILER = re.compile(
    r"^(InductorError|LoweringException|BackendCompilerFailed|InternalTorchDynamoError):", re.MULTILINE
)
_SLIPS = (AssertionError, AttributeError, LookupError, NameError, TypeError, ZeroDivisionError)
# A part of the compiler that can be turned off, by a frame's `FILE:FUNCTION`, and its setting.
_OPTIONAL_PARTS = {
    r"_inductor/tiling_utils\.py": "triton.coalesce_tiling_analysis",
    r"_inductor/.*mix_order": "triton.mix_order_reduction",
    r"_inductor/fx_passes/pad_mm\.py": "shape_padding",
    r"_inductor/pattern_matcher\.py": "pattern_matcher",
    r"_inductor/.*combo_kernel": "combo_kernels",
    r"_inductor/freezing\.py": "freezing",
    r"_inductor/memory\.py": "reorder_for_peak_memory",
    r"_inductor/scheduler\.py:.*reorder(ing)?_loops": "loop_ordering_after_fusion",
}
_ON_A_GPU = "capture the program on a GPU."
_PROBE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_NEARBY_LINES = 3

_stand_ins: set[Line] = set()


class Diagnosis(NamedTuple):
    cause: str | None  # "program", "torch" or "kernlint"
    text: str
    way_round: str | None = None


def note_stand_in(line: Line | None) -> None:
    """This line has read a made-up value."""
    if line:
        _stand_ins.add(line)


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, then each of its causes."""
    chain = [error]
    while (cause := error.__cause__ or getattr(error, "inner_exception", None)) and cause not in chain:
        chain.append(error := cause)
    return chain


def text_of(chain: list[BaseException]) -> str:
    return "\n".join(f"{type(link).__name__}: {link}" for link in chain)


def decides_shape(error: BaseException) -> bool:
    return bool(_DECIDES_SHAPE.search(text_of(causes_of(error))))


def needs_a_gpu(error: BaseException) -> bool:
    lacks_kernel = isinstance(error, NotImplementedError) or _IS_EXTENSION.search(text_of([error]))
    return bool(lacks_kernel) or decides_shape(error)


def diagnose(error: BaseException, stack: Stack | None = None) -> Diagnosis:
    """`stack` is for an error that is still on its way up."""
    if isinstance(error, TargetError):
        return Diagnosis("program", str(error))
    chain, stack = causes_of(error), stack or _stack(error)
    text, said = text_of(chain), text_of(chain[-1:]).splitlines()[0].rstrip(": ")
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    where, code = _place(stack)
    raised = f"{where} raised {said}{code}"
    if events.faking():
        if decides_shape(error):
            read = getattr(chain[-1], "read_at", None)
            elsewhere = read and read != most_telling(stack)
            origin = f"\nThe value was read at {file_and_line(read)}." if read and elsewhere else ""
            return Diagnosis(
                "kernlint",
                needs_values(stack) + origin,
                f"Only a GPU can compute them. Use a fixed size there, or {_ON_A_GPU}",
            )
        if "fake impl" in text and _FROM_TRACED_CODE.search(text):
            return Diagnosis("program", raised, "To compile an operator, give it `register_fake`.")
        if _IS_EXTENSION.search(text):
            return Diagnosis(
                "kernlint",
                f"{where} needs a real GPU or a CUDA extension:{code}\n{said}",
                f"Make it a `torch.library` operator with `register_fake`, or {_ON_A_GPU}",
            )
    if _is_the_probes(chain[-1], frames):
        return Diagnosis("kernlint", raised, "This is a bug in kernlint: please report it.")
    if _FROM_TRACED_CODE.search(text):
        return Diagnosis("program", raised)
    # Dynamo's errors quote the fake tensors that it makes on a GPU too, so this comes after them.
    in_fake_mode = frames and "/torch/_subclasses/" in frames[-1].filename and isinstance(error, _SLIPS)
    if events.faking() and (in_fake_mode or _MEETS_A_FAKE.search(said)) and not _TWO_DEVICES.search(said):
        return Diagnosis("kernlint", raised, f"That code does not take fake tensors: {_ON_A_GPU}")
    if part := _failed_part(text, chain[-1], frames):
        last = frames[-1]
        place = f"{last.filename.rpartition('-packages/')[2]}:{last.lineno}"
        failed = f"{part} failed while it compiled {where}, with {said} at {place}{code}"
        return Diagnosis("torch", failed, _round_the_compiler(frames))
    if events.faking() and (read := _stand_in_before(stack)):
        way_round = f"{file_and_line(read)} read a value that needs a GPU, and got a stand-in."
        return Diagnosis(None, raised, f"{way_round} If that is why, skip the check or {_ON_A_GPU}")
    if events.faking() and _COUNTS_GPUS.search(text):
        return Diagnosis(None, raised, "If it needs another number of GPUs, give --world-size.")
    return Diagnosis("program", raised)


def needs_values(stack: Stack) -> str:
    return "{} needs the values of a tensor to decide a shape:{}".format(*_place(stack))


def _place(stack: Stack) -> tuple[str, str]:
    """The line to blame, and its code on a line of its own."""
    line = most_telling(stack)
    return file_and_line(line) if line else "the program", f"\n    {line.code}" if line and line.code else ""


def _is_the_probes(error: BaseException, frames: list[traceback.FrameSummary]) -> bool:
    """Most errors only pass through the probe. Those of a wrapped C function end in `hooks.py`."""
    path = os.path.abspath(frames[-1].filename) if frames else ""
    passes_on = os.path.basename(path) in ("hooks.py", "target.py")
    return isinstance(error, _SLIPS) and path.startswith(_PROBE) and not passes_on


def _failed_part(text: str, error: BaseException, frames: list[traceback.FrameSummary]) -> str | None:
    """The part of torch's compiler that the error comes from, unless that was running the user's code."""
    if not frames or owner(frames[-1].filename) == "user":
        return None
    in_inductor = any("/torch/_inductor/" in frame.filename for frame in frames)
    if "InductorError: " in text or "LoweringException: " in text:
        return "Inductor"
    # Anything else that tracing raises, such as autograd's checks, is about the program.
    if _FROM_THE_COMPILER.search(text) and isinstance(error, (*_SLIPS, NotImplementedError)):
        return "Inductor" if in_inductor else "torch.compile"
    return "Dynamo" if "InternalTorchDynamoError: " in text else None


def _round_the_compiler(frames: list[traceback.FrameSummary]) -> str:
    for frame in reversed(frames):
        for pattern, setting in _OPTIONAL_PARTS.items():
            if re.search(pattern, f"{frame.filename}:{frame.name}"):
                return f"To get round it, set `torch._inductor.config.{setting}=False`."
    return "Try another torch release, or keep that code out of the graph with `torch.compiler.disable`."


def _stand_in_before(stack: Stack) -> Line | None:
    """A line that read a stand-in, at or just above the one that raised."""
    last = next((line for line in reversed(stack) if owner(line.path) != "machinery"), None)
    near = [
        read
        for read in _stand_ins
        if last and read.path == os.path.abspath(last.path) and 0 <= last.line - read.line <= _NEARBY_LINES
    ]
    return max(near, default=None)


def _stack(error: BaseException) -> Stack:
    traced = getattr(error, "real_stack", None) or ()
    stack = stack_of([*traceback.extract_tb(error.__traceback__), *traced])
    if isinstance(error, SyntaxError) and error.filename:
        return (*stack, Line(error.filename, error.lineno or 0, (error.text or "").strip()))
    # For a fault inside a graph, FX's interpreter adds the stack that the node was traced from.
    return stack + parse_stack(str(error).partition("Original traceback:")[2])
