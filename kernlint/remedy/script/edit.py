"""Write a fix into a user's script."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernlint.errors import KernlintError
from kernlint.inductor.settings import is_only_global
from kernlint.model.run import UserLine
from kernlint.probe.changes.change import Change
from kernlint.remedy.script import preamble
from kernlint.remedy.script.global_config import GlobalConfig, config_assignments, config_patches, is_governed
from kernlint.remedy.script.placement import find_place
from kernlint.remedy.script.site_options import CannotTakeOptions, names_option, set_options
from kernlint.remedy.script.sites import Site, compile_sites, hidden_compile, uses_inductor
from kernlint.remedy.script.source import Script, Splice

Options = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class EditedScript:
    content: bytes
    notes: tuple[str, ...]  # what the user should know about the change


def edit_script(
    path: str,
    content: bytes,
    change: Change,
    *,
    at: Sequence[int] = (),
    captured: Mapping[UserLine, Options] | None = None,
    everywhere: bool = False,
    measured: bool = False,
) -> EditedScript:
    """The script with `change` in it. Raises KernlintError where the place for it is not clear.

    Settings go to the sites on the lines `at`; or each to the site where a capture saw its graph compiled;
    or to the only site. With no site, or `everywhere`, they go to torch's global config. So do those that
    were `measured`: they held for all that the program compiles, and overrode the sites' own options.
    """
    writer = _Writer(Script(path, content))
    if change.options:
        if measured and not at:
            writer.set_everywhere(change.options)
        elif everywhere:
            writer.set_globally(change.options)
        elif at:
            for line in dict.fromkeys(at):
                writer.set_at_line(line, change.options)
        elif captured:
            for place, options in captured.items():
                writer.set_at_captured(place, options)
        else:
            writer.set_at_only_site(change.options)
    return writer.finish(change)


class _Writer:
    def __init__(self, script: Script) -> None:
        self.script, self.config = script, GlobalConfig()
        self.notes: list[str] = []
        self.by_site: dict[Site, dict[str, Any]] = {}
        self.every_site = compile_sites(script)
        self.sites = [site for site in self.every_site if site.certain and uses_inductor(self.script, site)]

    def set_globally(self, options: Options) -> None:
        self.config.wanted.update(options)
        self.config.in_every_thread.update(options)

    def set_everywhere(self, options: Options) -> None:
        self.set_globally(options)
        for site, (name, value) in itertools.product(self.sites, options.items()):
            if names_option(self.script, site, name):
                self.by_site.setdefault(site, {})[name] = value

    def set_at_only_site(self, options: Options) -> None:
        if all(map(is_only_global, options)):
            self.set_globally(options)
        elif len(self.sites) == 1 and (other := hidden_compile(self.script)):
            self.notes.append(f"{self.script.where(other)} may compile too; --at edits one call alone")
            self.set_everywhere(options)
        elif len(self.sites) == 1:
            self.by_site.setdefault(self.sites[0], {}).update(options)
        elif not self.sites:
            self.notes.append(f"{self.script.path} has no call that surely is torch.compile with Inductor")
            self.set_globally(options)
        elif all(is_governed(self.script, name, self.sites) for name in options):
            self.config.wanted.update(options)
        elif not self._somewhere_already(options):
            raise KernlintError(
                f"{self.script.path} compiles in {len(self.sites)} places ({self._site_lines()}): "
                f"choose with --at {self.script.path}:LINE, or use --global for all that the program compiles"
            )

    def set_at_line(self, line: int, options: Options) -> None:
        sites, where = self._sites_on(line), f"{self.script.path}:{line}"
        assignments = [a for name in options for a in config_assignments(self.script, name)]
        named = [assignment for assignment in assignments if line in self.script.lines(assignment)]
        if len(sites) > 1:
            raise KernlintError(f"{where} compiles more than once; put each on its own line")
        if sites and not uses_inductor(self.script, sites[0]):
            raise KernlintError(f"{where} does not compile with Inductor")
        if sites:
            self.by_site.setdefault(sites[0], {}).update(options)
        elif named:
            self.config.chosen += named
            self.config.wanted.update(options)
        elif not self._somewhere_already(options):
            known = f"; there is one on {self._site_lines()}" if self.sites else ""
            raise KernlintError(f"{where} has no torch.compile call{known}")

    def set_at_captured(self, place: UserLine, options: Options) -> None:
        """The file may have been moved or edited since, so the line's code outweighs its number."""
        code = (place.code or "").strip()
        lines = {line for site in self.every_site for line in site.lines}
        same = [line for line in sorted(lines) if code and self.script.line_text(line).strip() == code]
        this_file = os.path.basename(place.path) == os.path.basename(self.script.path)
        if place.line in same or (this_file and not code and self._sites_on(place.line)):
            self.set_at_line(place.line, options)
        elif this_file and len(same) == 1:
            self.set_at_line(same[0], options)
        elif this_file:
            self.set_at_only_site(options)
        elif not self._somewhere_already(options):
            self.notes.append(f"the graph is compiled in another file, at {place}")
            self.set_globally(options)

    def finish(self, change: Change) -> EditedScript:
        script = self.script
        edits = [edit for site, options in self.by_site.items() for edit in self._site_edits(site, options)]
        self._warn_of_overrides()
        changed, new, defaults, notes = self.config.edits(script)
        self.notes += notes
        if defaults:
            self.notes.append("a config assignment is global: it applies to all that the program compiles")
        if new or defaults or change.needs_apply:
            draft = [*edits, *self._statement_edits(new, defaults, change), *changed]
            edits += self._statement_edits(new, defaults, preamble.with_moved_lines(script, change, draft))
        edits += changed
        for name in change.options:
            self.notes += [
                f"{script.where(patch)} patches {name}; a patch around the forward misses the backward"
                for patch in config_patches(script, name)
            ]
        return EditedScript(script.edited(edits), tuple(dict.fromkeys(self.notes)) if edits else ())

    def _statement_edits(self, new: Options, defaults: Options, change: Change) -> list[Splice]:
        script, place, edits = self.script, find_place(self.script), []
        if change.needs_apply and (call := preamble.existing_apply(script, place, change)):
            edits, change = preamble.update_apply(script, call, change), Change()
        if change.needs_apply:
            self.notes.append("the script now imports kernlint; --settings-only avoids that")
        if new or defaults or change.needs_apply:
            edits.append(preamble.add_statements(script, place, new, defaults, change))
            if place.block is not script.module:
                self.notes.append(
                    f"the fix follows {script.path}:{place.after_line}, where torch's environment is ready: "
                    "every process that compiles must pass there"
                )
        return edits

    def _site_edits(self, site: Site, options: Options) -> list[Splice]:
        """A setting that the script already keeps in the config is changed there."""
        kept = {name: value for name, value in options.items() if is_governed(self.script, name, [site])}
        self.config.wanted.update(kept)
        only_global = {name: value for name, value in options.items() if is_only_global(name)}
        self.set_globally(only_global)
        rest = {name: value for name, value in options.items() if name not in kept | only_global}
        try:
            return set_options(self.script, site, rest) if rest else []
        except CannotTakeOptions as reason:
            self.notes.append(f"{self.script.where(site.node)} was left as it is: {reason}")
            self.set_globally(rest)
            return []

    def _warn_of_overrides(self) -> None:
        for site, name in itertools.product(self.every_site, self.config.wanted):
            if name in self.by_site.get(site, ()) or not names_option(self.script, site, name):
                continue
            where = self.script.where(site.node)
            if not site.certain:
                raise KernlintError(f"{where} may override {name}; if that call is torch's, add --at {where}")
            self.notes.append(f"the options at {where} may override {name}")

    def _somewhere_already(self, options: Options) -> bool:
        """Whether an earlier run has written them, and perhaps moved the lines by doing so."""
        for site in (*self.sites, None):
            trial = _Writer(self.script)
            try:
                if site is None:
                    trial.set_globally(options)
                elif trial._site_edits(site, options):
                    continue
                if trial.config.edits(self.script)[:2] == ([], {}):
                    return True
            except KernlintError:
                continue
        return False

    def _sites_on(self, line: int) -> list[Site]:
        sites = [site for site in self.every_site if line in site.lines]
        return [site for site in sites if site.lines.start == line] or sites

    def _site_lines(self) -> str:
        lines = ", ".join(str(site.lines.start) for site in self.sites)
        return f"line{'s' if len(self.sites) > 1 else ''} {lines}"
