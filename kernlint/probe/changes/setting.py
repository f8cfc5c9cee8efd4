"""`options=`: one of torch's own settings, held in every thread."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from .edit import Edit, FixError, Installer, table
from .internals import TorchMismatch, find
from .known_settings import CUDA_GRAPHS, FUNCTORCH, INDUCTOR, MIX_ORDER, SETTINGS
from .safeguards import Safeguards

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_DEEPEST = 4  # of the tables within a setting's value
_SAFEGUARDED = (CUDA_GRAPHS, "max_autotune", "max_autotune_gemm")
# What a config remembers of its own values, for each thread. Cache keys are made from it.
_MEMOS = ("_get_dict_cache_var", "_hash_cache_var")


class SettingEdit(Edit):
    """A user may name any of torch's hundreds of settings, so three traits are read from the name."""

    keyword = "options"
    needs_kernlint = False

    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        for name, value in table(given, cls.keyword).items():
            if not _NAME.fullmatch(name):
                raise FixError(f"{name!r} is not the name of an Inductor setting")
            if not _is_plain(value):
                raise FixError(f"{name} has the value {value!r}, which cannot be written as a setting")
            _check_value(name, value)
        return [cls(name, value) for name, value in given.items()]

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        return ", ".join(f"{edit.target}={edit.value!r}" for edit in edits)

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        return [_installer(edit.target, edit.value) for edit in edits]

    @property
    def keeps_kernels(self) -> bool:
        return self.target in SETTINGS and SETTINGS[self.target].keeps_kernels

    @property
    def acts_at_run_time(self) -> bool:
        return bool(re.search("cuda|launch", self.target))

    @property
    def is_decided_by_timing(self) -> bool:
        return self.autotunes or bool(re.search("benchmark|shape_pad", self.target))

    @property
    def autotunes(self) -> bool:
        return bool(re.search("autotune|tuning", self.target))

    @property
    def implied(self) -> Sequence[Edit]:
        return [Safeguards()] if self.value and self.target in _SAFEGUARDED else []

    def conflicts_with(self, other: Edit) -> bool:
        return self.target.startswith(f"{MIX_ORDER}_") and other == SettingEdit(MIX_ORDER, False)

    def merged(self, other: Edit) -> Edit | None:
        """Of two limits, the stronger serves both."""
        known, values = SETTINGS.get(self.target), (self.value, other.value)
        if not (known and known.stronger and all(type(value) is int for value in values)):
            return super().merged(other)
        usual = known.unset_means or known.default
        if usual is not None and min(values) < usual < max(values):
            return None
        return SettingEdit(self.target, max(values) if known.stronger == "higher" else min(values))


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is data that both JSON and Python can spell."""
    if isinstance(value, (list, tuple, Mapping)):
        items = value.values() if isinstance(value, Mapping) else value
        return depth < _DEEPEST and all(_is_plain(item, depth + 1) for item in items)
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, (int, str, type(None)))


def _check_value(name: str, value: object) -> None:
    """Of a setting that the table lacks, only torch can tell."""
    known = SETTINGS.get(name)
    if known is None or (value is None and (known.default is None or known.unset_means)):
        return
    if isinstance(known.default, bool):
        fits, kind = isinstance(value, int) and value in (0, 1), "true or false"
    elif isinstance(known.default, float):
        fits, kind = isinstance(value, (int, float)) and 0 <= value <= 1, "a number from 0 to 1"
    else:
        fits, kind = isinstance(value, int) and value >= 0, "a whole number"
    if not fits or (isinstance(value, bool) and not isinstance(known.default, bool)):
        raise FixError(f"{name} takes {kind}, not {value!r}")


def config_with(name: str) -> Any:
    """The config module that has the setting, or None."""
    return next((find(path) for path in (INDUCTOR, FUNCTORCH) if name in find(f"{path}:_config")), None)


def _installer(name: str, value: Any) -> Installer:
    config, version = config_with(name), sys.modules["torch"].__version__
    if config is None:
        raise TorchMismatch(f"torch {version} has no setting {name}")
    usual = getattr(config, name)
    kinds = next((kinds for kinds in ((int, float), (str,)) if isinstance(usual, kinds)), object)
    if value is not None and not isinstance(value, kinds):
        raise TorchMismatch(f"in torch {version}, {name} takes a value like {usual!r}, not {value!r}")
    return _holding(config, name, value)


@contextlib.contextmanager
def _holding(config: Any, name: str, value: Any) -> Iterator[None]:
    entry, before = config._config[name], getattr(config, name)
    put = functools.partial(setattr, config, name)
    override = getattr(entry, "user_override", None)
    if isinstance(override, ContextVar) and not getattr(entry, "alias", None):
        # An assignment would hold in this thread alone. A variable's default holds in all.
        put = functools.partial(_replace_override, config, entry)
        before, value = override, ContextVar(name, default=value)
    put(value)
    try:
        yield
    finally:
        put(before)


def _replace_override(config: Any, entry: Any, override: ContextVar[Any]) -> None:
    entry.user_override = override
    vars(config).update({memo: ContextVar(memo, default=None) for memo in _MEMOS if memo in vars(config)})
