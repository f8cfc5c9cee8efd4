"""The settings that a fix wants in torch's global config, against the assignments that a script has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import libcst as cst

from kernlint.errors import KernlintError
from kernlint.inductor.settings import config_module
from kernlint.remedy.script.site_options import names_option
from kernlint.remedy.script.sites import Site
from kernlint.remedy.script.source import COMPUTED, Script, Splice
from kernlint.remedy.script.tables import Display, set_value


class ConfigEdits(NamedTuple):
    changed: list[Splice]  # to the assignments that exist
    new: dict[str, Any]  # the settings that have none
    defaults: dict[str, Any]  # those that other threads do not see yet
    notes: list[str]


@dataclass
class GlobalConfig:
    wanted: dict[str, Any] = field(default_factory=dict)
    in_every_thread: set[str] = field(default_factory=set)  # the others may stay as the script assigns them
    chosen: list[cst.Assign] = field(default_factory=list)  # by `--at`, among several for one setting

    def edits(self, script: Script) -> ConfigEdits:
        edits = ConfigEdits([], {}, {}, [])
        for name, value in self.wanted.items():
            found = config_assignments(script, name)
            found = [statement for statement in found if statement in self.chosen] or found
            changes = [set_value(script, statement.value, name, value) for statement in found]
            for_threads = _default_assignments(script, name)
            for statement in for_threads:
                edits.changed.extend(set_value(script, statement.value, name, value))
            if not for_threads and (name in self.in_every_thread or not found):
                edits.defaults[name] = value
            if not found:
                edits.new[name] = value
            elif any(changes) and (len(found) > 1 or len(found[0].targets) > 1):
                places = ", ".join(script.where(statement) for statement in found)
                advice = "choose with --at" if len(found) > 1 else "give it a statement of its own"
                raise KernlintError(f"{name} is not set in one clear place ({places}): {advice}")
            elif changes[0]:
                edits.changed.extend(changes[0])
                if not script.is_top_level(found[0]):
                    edits.notes.append(f"{script.where(found[0])} must run before the first compiled call")
        return edits


def is_governed(script: Script, name: str, sites: Sequence[Site]) -> bool:
    """Whether one plain assignment surely decides the setting for all these sites."""
    found = config_assignments(script, name)
    if len(found) != 1 or len(found[0].targets) > 1 or script.value(found[0].value) is COMPUTED:
        return False
    line, block = list(script.ancestors(found[0]))[:2]
    return (
        isinstance(line, cst.SimpleStatementLine)
        and not any(config_patches(script, name))
        and all(
            block in script.ancestors(site.node)
            and script.span(found[0]) < script.span(site.node)
            and not names_option(script, site, name)
            for site in sites
        )
    )


def config_assignments(script: Script, name: str) -> list[cst.Assign]:
    """Statements such as `inductor_config.triton.mix_order_reduction = True`."""

    def is_setting(target: cst.CSTNode) -> bool:
        return isinstance(target, cst.Attribute) and script.meaning(target) == f"{config_module(name)}.{name}"

    return [node for node in script.nodes(cst.Assign) if any(is_setting(t.target) for t in node.targets)]


def _default_assignments(script: Script, name: str) -> list[cst.Assign]:
    """Those that `literals.thread_defaults` writes."""
    target = re.compile(rf"""\._config\[["']{re.escape(name)}["']\]\.default""")
    return [node for node in script.nodes(cst.Assign) if target.search(script.code(node.targets[0].target))]


def config_patches(script: Script, name: str) -> Iterator[cst.Call]:
    """Calls of `config.patch` that name the setting."""
    for call in script.nodes(cst.Call):
        if script.meaning(call.func) == f"{config_module(name)}.patch":
            first = call.args[0].value if call.args else None
            tables = filter(None, (Display(script, call), Display.of(script, first)))
            names = (entry.name for table in tables for entry in table.entries())
            if name in names or (first and script.value(first) == name):
                yield call
