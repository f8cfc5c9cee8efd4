"""A rule's page and the list of rules, as Markdown."""

from __future__ import annotations

from collections.abc import Iterable

from kernlint.rule import Rule


def rule_page(rule: Rule) -> str:
    page = f"# {rule.name}\n\n{rule.page}\n"
    if rule.options:
        page += (
            f"\n## Options\n\nSet one with `--option {rule.name}.NAME=NUMBER`, or in the configuration.\n\n"
        )
    for name, option in rule.options.items():
        default = "off by default" if option.default is None else f"default {option.default}"
        page += f"- `{name}` ({default}): {option.help}\n"
    return page


def rule_list(rules: Iterable[Rule]) -> str:
    summaries = {rule.name: rule.summary for rule in rules}
    width = max(map(len, summaries))
    return "".join(f"{name:<{width}}  {summary}\n" for name, summary in summaries.items())
