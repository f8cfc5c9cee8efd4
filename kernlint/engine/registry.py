"""Finds the installed rules, and picks those that a run asks for."""

import functools
import importlib
import pkgutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from kernlint.errors import KernlintError
from kernlint.rule import Options, Rule
from kernlint.text import did_you_mean

ENTRY_POINT_GROUP = "kernlint.rules"


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """By name, in alphabetical order."""
    from importlib.metadata import entry_points

    found: dict[str, Rule] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            declared = list(_rules_in(entry.load()))
        except Exception as error:
            raise KernlintError(f"cannot load the rules of {entry.value}: {error!r}") from error
        for rule in declared:
            if found.setdefault(rule.name, rule) is not rule:
                raise KernlintError(f"two installed rules are named {rule.name}; one is from {entry.value}")
    if not found:
        raise KernlintError("no rules are installed: install kernlint with pip instead of copying its folder")
    return dict(sorted(found.items()))


def _rules_in(target: Any) -> Iterator[Rule]:
    """An entry point names a rule, a module of rules, or a package of such modules."""
    if isinstance(target, Rule):
        yield target
        return
    if not isinstance(target, ModuleType):
        raise TypeError("it is neither a rule nor a module")
    yield from (value for value in vars(target).values() if isinstance(value, Rule))
    for module in pkgutil.iter_modules(getattr(target, "__path__", ())):
        if not module.name.startswith("_"):
            yield from _rules_in(importlib.import_module(f"{target.__name__}.{module.name}"))


def find_rule(name: str) -> Rule:
    rules = all_rules()
    if name not in rules:
        raise KernlintError(
            f"there is no rule {name!r}{did_you_mean(name, rules)}. `kernlint explain` lists them."
        )
    return rules[name]


def choose_rules(
    select: Collection[str] | None, ignore: Iterable[str], options: Mapping[str, Options]
) -> list[tuple[Rule, Options]]:
    """The rules to run, each with its options filled in."""
    chosen = {find_rule(name).name for name in select} if select else set(all_rules())
    chosen -= {find_rule(name).name for name in ignore}
    for name, given in options.items():
        _check_options(find_rule(name), given)
    return [
        (rule, {**{key: option.default for key, option in rule.options.items()}, **options.get(name, {})})
        for name, rule in all_rules().items()
        if name in chosen
    ]


def _check_options(rule: Rule, given: Options) -> None:
    for key, value in given.items():
        if key not in rule.options:
            known = f"It has: {', '.join(rule.options)}" if rule.options else "It has none"
            raise KernlintError(
                f"{rule.name} has no option {key!r}{did_you_mean(key, rule.options)}. {known}."
            )
        if type(value) not in (int, float) or not value >= 0:
            raise KernlintError(f"{rule.name}: {key} must be a number that is not negative, not {value!r}")
