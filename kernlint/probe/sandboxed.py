"""The plug-in of every sandboxed run. The program goes on where it would log to wandb or upload to the Hub.

Neither is done even with `--allow-network`: the figures and weights of a trial run are worth nothing.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
from collections.abc import Callable
from typing import Any

from . import bootstrap, redaction
from .hooks import guarded, patch, when_imported

_UPLOADS = (
    "create_commit",
    "upload_large_folder",
    "upload_folder",
    "upload_file",
    "create_branch",
    "create_tag",
)


def install(notes: str) -> None:
    @guarded
    def note(kind: str, text: str) -> None:
        with open(notes, "a", encoding="ascii") as file:
            file.write(json.dumps([kind, text]) + "\n")

    def note_secrets() -> None:
        """kernlint takes them out of what the program has printed."""
        for secret in redaction.of_this_process():
            note("secret", secret)

    when_imported("huggingface_hub.hf_api", functools.partial(_skip_uploads, note=note))
    when_imported("wandb", _disable_wandb)
    atexit.register(note_secrets)
    bootstrap.before_stop.append(note_secrets)


def _skip_uploads(module: Any, note: Callable[[str, str], None]) -> None:
    def skip(repo_id: str = "a repository", *_args: Any, **_kwargs: Any) -> None:
        note("uploaded", str(repo_id))

    def name_repository(repo_id: str, **_options: Any) -> Any:
        return module.RepoUrl(repo_id if "/" in repo_id else f"user/{repo_id}")

    for name, stand_in in (*((name, skip) for name in _UPLOADS), ("create_repo", name_repository)):
        setattr(module.HfApi, name, staticmethod(stand_in))
        vars(module)[name] = stand_in


def _disable_wandb(module: Any) -> None:
    """WANDB_MODE says so too, but the program may ask for another mode."""

    def init_disabled(init: Any, *args: Any, **kwargs: Any) -> Any:
        os.environ["WANDB_MODE"] = "disabled"
        return init(*args, **{**kwargs, "mode": "disabled"})

    if hasattr(module, "init"):  # its log folder imports under the same name
        patch(module, "init", init_disabled)
        module.login = lambda *_args, **_kwargs: True
