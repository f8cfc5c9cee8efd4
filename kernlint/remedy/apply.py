"""`kernlint.apply`, which a training script calls."""

from __future__ import annotations

import os
from inspect import Parameter, signature
from typing import Any

from kernlint.errors import KernlintError
from kernlint.probe.changes.change import KINDS, Change
from kernlint.probe.changes.install import install
from kernlint.probe.changes.internals import TorchMismatch, warn_once
from kernlint.remedy.fixes import as_user_error, read_fix


def apply(fix_file: str | os.PathLike[str] | None = None, *, strict: bool = False, **edits: Any) -> None:
    """Change what torch.compile generates from now on, in every thread of this process.

    Call it before the compiled code first runs. Calls add up, and arguments override the file. If this torch
    cannot take the fix, it warns once and changes nothing.

    Args:
        fix_file: Written by `kernlint tune` or `kernlint fix --style json`.
        strict: Raise, and do not warn, if this torch cannot take the fix.
        **edits: The keywords that `kernlint fix` prints, such as `options={"max_fusion_size": 32}` or
            `store=["gather@model.py:42"]`. The manual's page on fixing lists them.

    Raises:
        KernlintError: The fix is malformed, or `strict` is set. Nothing has been changed.
    """
    if not isinstance(fix_file, (str, os.PathLike, type(None))):
        raise KernlintError(f"kernlint.apply takes the path of a fix file, not {fix_file!r}")
    with as_user_error():
        change = Change(**edits)
        if fix_file is not None:
            change = read_fix(os.fspath(fix_file)) | change
        elif not change:
            raise KernlintError(f"kernlint.apply needs a fix file, or one of {', '.join(KINDS)}")
        try:
            install(change)
        except TorchMismatch as error:
            if strict:
                raise
            warn_once(f"kernlint.apply changed nothing: {error}")


# So that help() and a notebook's completion list the keywords.
*_fixed, _ = signature(apply).parameters.values()
_kinds = (Parameter(keyword, Parameter.KEYWORD_ONLY, default=None) for keyword in KINDS)
vars(apply)["__signature__"] = signature(apply).replace(parameters=[*_fixed, *_kinds])
