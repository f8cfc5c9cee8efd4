"""What the user asked `verify` to do."""

from __future__ import annotations

import ast
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernlint.errors import KernlintError
from kernlint.model.device import Card
from kernlint.model.verification import Aim
from kernlint.probe.changes.change import KINDS
from kernlint.probe.changes.edit import Edit
from kernlint.probe.changes.scopes import ScopedEdit
from kernlint.runtime.sandbox.policy import DEFAULT_POLICY, Policy

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True, slots=True)
class Request:
    command: tuple[str, ...]  # or the one word FILE.py:FUNCTION
    folder: Path
    python: str | None = None
    settings: tuple[Mapping[str, Any], ...] = ()  # each is one variant
    against: tuple[tuple[str, ...], ...] = ()
    max_remedies: int | None = None
    rounds: int | None = None
    goal: Aim = "time"
    max_memory: int | None = None  # bytes
    gpu: str | None = None  # the card of a preview, in which nothing runs
    cards: tuple[Card, ...] = ()  # that the configuration describes
    step: str | None = None
    skip: int | None = None
    steps: int = 10
    seed: int = 0
    budget: float | None = None  # seconds
    timeout: float | None = None
    jobs: int | None = None
    resume: bool = False
    policy: Policy = DEFAULT_POLICY

    @property
    def says_how_long(self) -> bool:
        """Whether the user has set the time, or named work that is to be done however long it takes."""
        return bool(self.budget or self.settings or self.against or self.rounds or self.max_remedies)


def names_a_function(command: tuple[str, ...]) -> bool:
    return len(command) == 1 and re.fullmatch(rf".+\.py:{_NAME}", command[0]) is not None


def parse_settings(text: str) -> dict[str, Any]:
    """`KEY=VALUE`, or several with commas between them."""
    settings: dict[str, Any] = {}
    for part in re.split(rf",\s*(?={_NAME}=)", text):
        match = re.fullmatch(rf"\s*(?:torch\._inductor\.config\.)?({_NAME})\s*=(.+)", part, re.ASCII)
        if not match:
            raise KernlintError(
                f"--set takes KEY=VALUE, as in triton.mix_order_reduction=False, not {part!r}"
            )
        name, value = match[1], _value(match[2].strip())
        if issubclass(KINDS.get(name, Edit), ScopedEdit):  # it takes a list, to which a repeat adds
            items = value if isinstance(value, list) else [each.strip() for each in match[2].split(",")]
            value = [*settings.get(name, ()), *items]
        settings[name] = value
    return settings


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise KernlintError(f"--set takes numbers, strings, lists and dicts, not {text}") from error


def parse_command(text: str) -> tuple[str, ...]:
    """Split as a shell would. Leading NAME=VALUE words set the environment."""
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise KernlintError(f"cannot read the command {text!r}: {error}") from error
    if not words:
        raise KernlintError("--against needs a command")
    if {"&&", "||", "|", ";"}.intersection(words):
        return ("sh", "-c", text)
    return ("env", *words) if re.match(r"\w+=", words[0]) else words


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", text.strip())
    if not match or not float(match[1]):
        raise KernlintError(f"{text!r} is not a length of time such as 90, 45s, 20m or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]
