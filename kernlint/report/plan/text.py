"""A plan for a terminal, and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator

from kernlint.report import markdown
from kernlint.report.plan import facts
from kernlint.report.plan.records import Plans
from kernlint.report.style import Style, join_sections
from kernlint.text import wrapped

_WIDTH, _LABEL = 120, 13


def render_plans_text(plans: Plans, colour: bool = False) -> str:
    style, sections = Style(colour), []
    for plan in plans.plans:
        remarks = (
            wrapped(text, _WIDTH, f"  {label:{_LABEL}}", " " * (2 + _LABEL))
            for label, text in facts.remarks(plans.name, plan)
        )
        sections.append(style.draw(facts.points_table(plans, plan, with_bars=True)))
        sections.append([line for lines in remarks for line in lines])
    if table := facts.summary_table(plans):
        sections.append(style.draw(table))
    command = next(filter(None, (plan.capture_command for plan in plans.plans)), None)
    closing = [facts.EVIDENCE, *([f"For the full report: {command}"] if command else [])]
    return join_sections([*sections, [style(line, dim=True) for line in closing]])


def render_plans_markdown(plans: Plans) -> str:
    def sections() -> Iterator[list[str]]:
        yield [f"## kernlint plan: {markdown.code(plans.command)}"]
        yield from markdown.drawn(filter(None, [facts.summary_table(plans)]))
        for plan in plans.plans:
            yield from markdown.drawn([facts.points_table(plans, plan)])
            yield markdown.bullets(f"{label}: {text}" for label, text in facts.remarks(plans.name, plan))
        yield [facts.EVIDENCE]

    return join_sections(sections())
