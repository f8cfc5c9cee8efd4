"""A project's settings, from `kernlint.toml` or `pyproject.toml`. See docs/ci.md."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernlint.engine.suppression import Ignore
from kernlint.errors import KernlintError
from kernlint.inductor.releases import stated_release
from kernlint.inputs.streams import read_text
from kernlint.model.device import Card
from kernlint.probe.redaction import in_command, redact

if TYPE_CHECKING:  # imported only where there is a configuration
    from kernlint.project.table import TomlTable

VERSION = 1
_SIZES = ("peak-memory", "process-memory")
_KEYS = (
    *("targets", "dumps", "python", "gpu", "world-size", "torch", "compile", "writable", "allow-network"),
    *("select", "ignore", "rules", "budgets", "fail-on", "baseline", "cards", "version"),
)


@dataclass(frozen=True, slots=True)
class CheckTarget:
    name: str  # "model.py:build", or "python train.py" without its secrets
    gpu: str | None
    world_size: int | None
    budgets: Mapping[str, float]
    command: tuple[str, ...] = ()  # the words of `name`, unless it names a function
    steps: int | None = None


@dataclass(frozen=True, slots=True)
class Config:
    """Relative paths start at `root`."""

    root: Path = Path()
    file: str | None = None  # None where there is no configuration
    targets: tuple[CheckTarget, ...] = ()
    dumps: tuple[str, ...] = ()
    python: str | None = None
    gpu: str | None = None
    torch: str | None = None
    compile: bool = False
    writable: tuple[str, ...] = ()
    allow_network: bool = False
    select: tuple[str, ...] = ()
    ignored_rules: tuple[str, ...] = ()
    ignored_places: tuple[Ignore, ...] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    budgets: Mapping[str, float] = field(default_factory=dict)
    fail_on: str = "warning"
    baseline: str | None = None
    cards: tuple[Card, ...] = ()  # that the project describes

    @property
    def baseline_path(self) -> str:
        return os.path.relpath(self.root / (self.baseline or "kernlint-baseline.json"))

    def dump_paths(self, must_match: bool = True) -> list[str]:
        paths = []
        for pattern in self.dumps:
            exact = os.path.exists(self.root / pattern)
            found = [pattern] if exact else sorted(glob.glob(pattern, root_dir=self.root, recursive=True))
            if must_match and not found:
                raise KernlintError(f"{self.file}: no file matches the dumps entry {pattern!r}")
            paths += [os.path.relpath(self.root / path) for path in found]
        return list(dict.fromkeys(paths))


def load_config(path: str | None = None) -> Config:
    """The settings in `path`, or else the nearest ones from the current folder up to the repository's top."""
    if path is not None:
        if config := _read(Path(path), read_text(path)):
            return config
        raise KernlintError(f"{path} has no [tool.kernlint] table")
    here = Path.cwd()
    for folder in (here, *here.parents):
        for file in filter(os.path.isfile, (folder / "kernlint.toml", folder / "pyproject.toml")):
            shown = Path(os.path.relpath(file))
            text = read_text(shown)
            # A pyproject.toml that is not about kernlint is none of its business, even when broken.
            if (file.name == "kernlint.toml" or "kernlint" in text) and (config := _read(shown, text)):
                return config
        if os.path.exists(folder / ".git"):
            break
    return Config(root=here)


def _read(file: Path, text: str) -> Config | None:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise KernlintError(f"{file} is not valid TOML: {error}") from error
    tools = document.get("tool")
    if isinstance(tools, dict) and "kernlint" in tools:
        return _settings(tools["kernlint"], file, "tool.kernlint")
    return None if file.name == "pyproject.toml" else _settings(document, file, "")


def _settings(content: Any, file: Path, name: str) -> Config:
    from kernlint.project.table import TomlTable

    if TomlTable(content, str(file), name, None).value("version", "count", VERSION) > VERSION:
        raise KernlintError(f"{file} is of version {content['version']}, which needs a newer kernlint")
    table = TomlTable(content, str(file), name, _KEYS)
    root = Path(os.path.abspath(file)).parent
    ignores = [_ignore(entry, root) for entry in table.tables("ignore", ("rule", "kernel", "path", "reason"))]
    targets = table.tables("targets", ("target", "gpu", "world-size", "steps", "budgets"))
    cards = _cards(table)
    return Config(
        root=root,
        file=str(file),
        targets=tuple(_target(entry, table, cards) for entry in targets),
        dumps=table.value("dumps", "texts", ()),
        python=_python(table.value("python", "text"), root),
        gpu=_gpu(table, cards),
        cards=cards,
        torch=_torch(table),
        compile=table.value("compile", "flag", False),
        writable=tuple(str(root / os.path.expanduser(path)) for path in table.value("writable", "texts", ())),
        allow_network=table.value("allow-network", "flag", False),
        select=tuple(_rule(name, table, "select") for name in table.value("select", "texts", ())),
        ignored_rules=tuple(each.rule for each in ignores if each.rule and not (each.kernel or each.path)),
        ignored_places=tuple(each for each in ignores if each.kernel or each.path),
        options=_rule_options(table),
        budgets=_budgets(table),
        fail_on=table.value("fail-on", "severity", "warning"),
        baseline=table.value("baseline", "text"),
    )


def _python(given: str | None, root: Path) -> str | None:
    """A name with no slash is a command, unless the project has an environment of that name."""
    if given is None:
        return None
    path = root / os.path.expanduser(given)
    return str(path) if os.sep in given or os.path.isdir(path) else given


def _cards(table: TomlTable) -> tuple[Card, ...]:
    described = table.table("cards", None).content
    if not described:
        return ()
    from kernlint.analysis.described_card import described_card

    with table.checking("cards"):
        return tuple(described_card(name, stated) for name, stated in described.items())


def _gpu(table: TomlTable, described: tuple[Card, ...]) -> str | None:
    from kernlint.analysis.cards import find_card

    name = table.value("gpu", "text")
    with table.checking("gpu"):
        return find_card(name, described).name if name else None


def _torch(table: TomlTable) -> str | None:
    text: str | None = table.value("torch", "text")
    if text and not stated_release(text):
        table.refuse("torch", 'a release such as "2.11"')
    return text


def _rule(name: str, table: TomlTable, key: str) -> str:
    from kernlint.engine.registry import find_rule

    with table.checking(key):
        return find_rule(name).name


def _ignore(table: TomlTable, root: Path) -> Ignore:
    rule, kernel, path = (table.value(key, "text") for key in ("rule", "kernel", "path"))
    if not (rule or kernel or path):
        table.refuse("rule", "given, where there is no kernel or path")
    return Ignore(rule and _rule(rule, table, "rule"), kernel, path, str(root))


def _rule_options(table: TomlTable) -> dict[str, Mapping[str, Any]]:
    rules = table.table("rules", None)
    options: dict[str, Mapping[str, Any]] = {name: rules.table(name, None).content for name in rules.content}
    if options:
        from kernlint.engine.registry import choose_rules

        with table.checking("rules"):
            choose_rules(None, (), options)
    return options


def _budgets(parent: TomlTable) -> dict[str, float]:
    table = parent.table("budgets", (*_SIZES, "step-time", "launches"))
    budgets: dict[str, float | None] = {name: table.size(name) for name in _SIZES}
    budgets |= {"step-time": table.duration("step-time"), "launches": table.value("launches", "count")}
    return {name: limit for name, limit in budgets.items() if limit is not None}


def _target(table: TomlTable, parent: TomlTable, cards: tuple[Card, ...]) -> CheckTarget:
    name = table.value("target", "text") or ""
    command = () if re.fullmatch(r".+\.py:\w+", name) else _command(name, table)
    world_size = table.value("world-size", "count") or parent.value("world-size", "count")
    shown, gpu = redact(name, in_command(command)), _gpu(table, cards)
    return CheckTarget(shown, gpu, world_size, _budgets(table), command, table.value("steps", "count"))


def _command(text: str, table: TomlTable) -> tuple[str, ...]:
    """Split as a shell would, but run by none. One bare word is more likely a misspelt function."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = []
    if len(words) < 2 and not (words and text.startswith(("./", "/"))):
        table.refuse(
            "target", 'FILE.py:FUNCTION, such as "model.py:build", or a command, such as "python train.py"'
        )
    return ("env", *words) if re.match(r"\w+=", words[0]) else tuple(words)
