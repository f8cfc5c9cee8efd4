"""How a rule is declared, and the records that it works with. See docs/writing-a-rule.md."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from kernlint.analysis.graph import GraphAnalysis
from kernlint.analysis.grouping import by_cause, grouped
from kernlint.analysis.program import ProgramAnalysis
from kernlint.model.config import Evidence
from kernlint.model.finding import Confidence, Cost, Finding, Occurrence, Offer, Refusal, Remedy, Severity

__all__ = [
    "Cost",
    "Finding",
    "GraphAnalysis",
    "Option",
    "Options",
    "ProgramAnalysis",
    "Refusal",
    "Remedy",
    "Rule",
    "by_cause",
    "finding",
    "grouped",
    "rule",
]

Options = Mapping[str, Any]
Check = Callable[[Any, Options], Iterable[Finding]]
# How much of a graph a remedy replaces, the least first: a part of one kernel or library call; one kernel;
# a buffer; a library call with the kernels and buffers that serve it; several kernels and calls.
Replaced = Literal["operation", "kernel", "buffer", "call", "subgraph"]


@dataclass(frozen=True, slots=True)
class Option:
    """A number that users can set. None as the default means off."""

    default: float | None
    help: str


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    page: str  # Markdown; its first line is the summary
    check: Check
    options: Mapping[str, Option]
    scope: Literal["graph", "program"]
    needs_material_cost: bool
    yields_to: tuple[str, ...] = ()
    replaces: Replaced | None = None
    last_resort: bool = False

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


def rule(
    name: str,
    *,
    options: Mapping[str, Option] | None = None,
    scope: Literal["graph", "program"] = "graph",
    needs_material_cost: bool = True,
    replaces: Replaced | None = None,
    last_resort: bool = False,
    yields_to: tuple[str, ...] = (),
) -> Callable[[Check], Rule]:
    """Make a rule of `check(analysis, options)`. The docstring of its module becomes its page.

    `scope` says whether it takes a `GraphAnalysis` or the whole `ProgramAnalysis`. With
    `needs_material_cost`, a warning becomes a note unless its repeats together cost a material share of
    the step's time or peak memory.

    Of two findings at one place whose rules say what their remedy `replaces`, the one that replaces more
    stays. A rule of `last_resort` reports only what no other explains. `yields_to` is for rules of other
    packages: it names rules to give way to, or "*" for a last resort.
    """

    def declare(check: Check) -> Rule:
        page = (sys.modules[check.__module__].__doc__ or name).strip()

        @functools.wraps(check)
        def named(subject: Any, given: Options) -> Iterable[Finding]:
            return (found if found.rule else replace(found, rule=name) for found in check(subject, given))

        is_last = last_resort or "*" in yields_to
        return Rule(
            name, page, named, options or {}, scope, needs_material_cost, yields_to, replaces, is_last
        )

    return declare


def finding(
    severity: Severity,
    confidence: Confidence,
    message: str,
    *,
    cause: str,
    at: Occurrence | Iterable[Occurrence],
    cost: Cost | None = None,
    details: Iterable[str | None] = (),
    offers: Iterable[Offer | None] = (),
    data: Mapping[str, Any] | None = None,
    evidence: Evidence = "estimated",
    tentative: bool = False,
) -> Finding:
    """A finding of the rule that yields it. `None` among `details` and `offers` is left out.

    `tentative` says that its remedies may not apply or may lose. It is then graded as if it had none.
    """
    offers = list(offers)
    return Finding(
        "",
        severity,
        confidence,
        evidence,
        message,
        cause,
        occurrences=(at,) if isinstance(at, Occurrence) else tuple(at),
        cost=cost or Cost(),
        details=tuple(filter(None, details)),
        remedies=tuple(each for each in offers if isinstance(each, Remedy)),
        not_remedies=tuple(dict.fromkeys(each for each in offers if isinstance(each, str))),
        data=data or {},
        tentative=tentative,
    )
