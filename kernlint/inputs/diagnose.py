"""Why an input holds no generated code, in words that tell the user what went wrong."""

from __future__ import annotations

import re

from kernlint.inputs.envelopes import is_notebook, is_page

_NOT_TEXT = bytes([*range(7), *range(14, 27), *range(28, 32)])
_CAUSES = (
    (
        rb'"traceEvents"|^\s*\[\s*\{\s*"(?:name|ph)"',
        "it is a profiler trace, not a dump: give it with --profile",
    ),
    (rb'^\s*\{\s*"schema_version"', "it is a kernlint report, not a dump"),
    (rb"^version https://git-lfs", "it is a Git LFS pointer: run `git lfs pull` to get the file"),
    (rb"^\s*[{\[]\s*[\"{]", "it is JSON, with no generated code"),
    (rb"(?m)^#include [<\"]", "it is C++, and not a wrapper that Inductor generated"),
    (
        rb"Output code written to|Output code: /",
        "it is a log that names the files of generated code, but does not hold the code",
    ),
    (
        rb"BackendCompilerFailed|InductorError|torch\._dynamo\.exc\.",
        "it is a log of a compile that failed before it generated code",
    ),
    (rb"\[__[a-z_]+\] ", "it is a log with no generated code: output_code is not among its TORCH_LOGS"),
)


def is_binary(head: bytes) -> bool:
    sample = head[:8192]
    odd = len(sample) - len(sample.translate(None, _NOT_TEXT).decode(errors="ignore").encode())
    return odd > 0.1 * len(sample)


def why_empty(name: str, head: bytes, tail: bytes) -> str:
    """`head` and `tail` are the first and last chunks of the file's text."""
    if not head.strip() and not tail.strip():
        return "it is empty"
    if is_binary(head):
        return "it is a binary file"
    if is_notebook(head):
        return "it is a notebook with no generated code in its cells or their saved output"
    if is_page(head):
        return "it is an HTML page with no generated code; for tlparse's output, give the whole folder"
    sample = head if head == tail else head + tail
    if re.search(rb'\d\] \{"\w+": ', sample):
        failure = re.search(rb'"fail_reason": "((?:[^"\\]|\\.){1,200})', sample)
        if failure:
            cause = failure[1].decode(errors="ignore").replace("\\n", " ")
            return f"it is a TORCH_TRACE log of a compile that failed before it generated code: {cause}"
        return "it is a TORCH_TRACE log with no generated code: Inductor compiled nothing in that run"
    if name.endswith((".py", ".pyi")) or re.match(rb"\s*(?:import \w|from [\w.]+ import )", head):
        return _why_python(sample)
    causes = (cause for pattern, cause in _CAUSES if re.search(pattern, sample))
    return next(causes, "it is a log or other text with no generated code")


def _why_python(sample: bytes) -> str:
    if re.search(rb"(?m)^class (?:Repro|GraphModule|<lambda>)\(torch\.nn\.Module\)", sample):
        return "it is an FX graph, not the code generated from it: give the output_code.py beside it"
    if re.search(rb"(?m)^@triton\.jit", sample):
        return "it is hand-written Triton, not code that torch.compile generated"
    return "it is an ordinary Python file, not code that torch.compile generated"
