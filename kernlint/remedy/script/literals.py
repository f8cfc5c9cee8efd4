"""Values and fixes as Python source."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from kernlint.errors import KernlintError
from kernlint.inductor.settings import FREEZING, config_module
from kernlint.probe.changes.change import Change

_FROZEN = "  # only while the weights never change after the first call: later changes are ignored"


def literal(value: Any, quote: str = '"') -> str:
    """`value` as an expression on one line, in ASCII, so that any file's encoding can hold it."""
    if isinstance(value, str):
        plain = value.isascii() and value.isprintable() and not re.search(r"""['"\\]""", value)
        return f"{quote}{value}{quote}" if plain else ascii(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(k, quote)}: {literal(v, quote)}" for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(literal(item, quote) for item in value) + "]"
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return repr(value)
    raise KernlintError(f"{value!r} cannot be written as a setting's value")


def config_modules(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings, by the module that holds each."""
    modules: dict[str, dict[str, Any]] = {}
    for name, value in options.items():
        modules.setdefault(config_module(name), {})[name] = value
    return modules


def assignments(options: Mapping[str, Any], config: str, quote: str = '"') -> list[str]:
    return [
        f"{config}.{name} = {literal(value, quote)}{_FROZEN if name == FREEZING and value else ''}"
        for name, value in options.items()
    ]


def thread_defaults(
    options: Mapping[str, Any], config: str, quote: str = '"', step: str = "    "
) -> list[str]:
    """The lines that carry assignments to every thread. torch has no public way to do that."""
    why = "in a recent torch, other threads see only the default"
    guard = f"if hasattr({config}, {literal('_config', quote)}):  # {why}"
    return [guard] * bool(options) + [
        f"{step}{config}._config[{literal(name, quote)}].default = {literal(value, quote)}"
        for name, value in options.items()
    ]


def global_settings(options: Mapping[str, Any]) -> list[str]:
    """Statements that set them for the whole process, with their imports."""
    return [
        line
        for module, own in config_modules(options).items()
        for line in (f"import {module}", *assignments(own, module), *thread_defaults(own, module))
    ]


def apply_call(change: Change, function: str = "kernlint.apply", quote: str = '"') -> list[str]:
    """The lines of the call that gives what torch has no setting for. Each kernel gets one of its own."""
    keywords, kernels = change.apply_keywords, change.kernels
    if not kernels or len(kernels) == len(keywords) == 1:
        arguments = (f"{name}={literal(value, quote)}" for name, value in keywords.items())
        return [f"{function}({', '.join(arguments)})"]
    lines = []
    for keyword, value in keywords.items():
        if isinstance(value, Mapping):
            rows = [
                f"{literal(key, quote)}: {literal(value[key], quote)},{_remark(kernels.get(key, ''))}"
                for key in value
            ]
            lines += [f"{keyword}={{", *(f"    {row}" for row in rows), "},"]
        else:
            lines.append(f"{keyword}={literal(value, quote)},")
    return [f"{function}(", *(f"    {line}" for line in lines), ")"]


def _remark(kernel_name: str) -> str:
    name = re.sub(r"\W", "", kernel_name, flags=re.ASCII)
    return name and f"  # {name if len(name) <= 40 else f'{name[:24]}...{name[-13:]}'}"
