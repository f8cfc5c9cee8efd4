"""`kernlint.apply`, which a training script calls."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kernlint.errors import KernlintError
from kernlint.model.change import Change
from kernlint.probe.apply.fix_file import FixError
from kernlint.probe.apply.internals import TorchMismatch, warn_once
from kernlint.probe.apply.patches import apply_fix
from kernlint.remedy.fixes import from_document, read_fix, to_document


def apply(
    fix_file: str | os.PathLike[str] | None = None,
    *,
    max_reads: int | None = None,
    launch_configs: Mapping[str, Mapping[str, int]] | None = None,
    options: Mapping[str, Any] | None = None,
    aten: str | Sequence[str] = (),
    store: str | Sequence[str] = (),
    safeguards: bool = False,
    strict: bool = False,
) -> None:
    """Change what torch.compile generates from now on, in every thread of this process.

    Call it before the compiled code first runs. Calls add up, and arguments override the file. If this torch
    cannot take the fix, it warns once and changes nothing.

    Args:
        fix_file: Written by `kernlint tune` or `kernlint fix --style json`.
        options: Settings of Inductor or functorch, by dotted name.
        aten: Ops to leave to ATen's own kernel, such as `"scatter_add"`. A source line or a module narrows
            one: `"scatter_add@model.py:42"`, `"scatter_add@encoder.layers.0"`, `"scatter_add@Attention"`.
        store: Ops whose result is written to memory and not inlined into its readers, named as for `aten`.
        max_reads: How many buffers a mix-order kernel may read and still grow; 0 for no limit. Where torch
            has `triton.mix_order_reduction_max_reads` this sets it, and elsewhere it does the same.
        launch_configs: A config such as `{"XBLOCK": 2, "num_warps": 8}` for each kernel key
            that `kernlint fix` prints.
        safeguards: Make CUDA graphs and autotuned convolutions safe. It is on anyway if the fix turns one of
            them on.
        strict: Raise, and do not warn, if this torch cannot take the fix.

    Raises:
        KernlintError: The fix is malformed, or `strict` is set. Nothing has been changed.
    """
    if not isinstance(fix_file, (str, os.PathLike, type(None))):
        raise KernlintError(f"kernlint.apply takes the path of a fix file, not {fix_file!r}")
    arguments: dict[str, Any] = {"options": options, "max_reads": max_reads, "launch_configs": launch_configs}
    arguments |= {
        lever: [ops] if isinstance(ops, str) else ops for lever, ops in (("aten", aten), ("store", store))
    }
    given = from_document(to_document(Change()) | arguments)
    if fix_file is None and not given and not safeguards:
        raise KernlintError(
            "kernlint.apply needs a fix file, options, aten, store, max_reads or launch_configs"
        )
    change = given if fix_file is None else read_fix(os.fspath(fix_file)) | given
    try:
        apply_fix(to_document(change), safeguards)
    except FixError as error:
        if strict or not isinstance(error, TorchMismatch):
            raise KernlintError(str(error)) from error
        warn_once(f"kernlint.apply changed nothing: {error}")
