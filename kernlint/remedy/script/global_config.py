"""The settings that a fix wants in torch's global config, against the assignments that a script has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import libcst as cst

from kernlint.errors import KernlintError
from kernlint.remedy.script.site_options import names_option
from kernlint.remedy.script.sites import Site, config_assignments, config_patches, default_assignments
from kernlint.remedy.script.source import COMPUTED, Script, Splice
from kernlint.remedy.script.tables import set_value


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
            for_threads = default_assignments(script, name)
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
        and not config_patches(script, name)
        and all(
            block in script.ancestors(site.node)
            and script.span(found[0]) < script.span(site.node)
            and not names_option(script, site, name)
            for site in sites
        )
    )
