"""How the rules on wrong results word what they find."""

from __future__ import annotations

from collections.abc import Iterable

from kernlint.inductor import features
from kernlint.inductor.faults import Fault
from kernlint.model.finding import Occurrence, Offer
from kernlint.rule import Finding, GraphAnalysis, Remedy, finding

DISABLE = Remedy("source", "keep this line out of the graph, with torch.compiler.disable")
_UNKNOWN = "it matches no torch issue that kernlint knows, so report it at github.com/pytorch/pytorch/issues"


def wrong_result(
    analysis: GraphAnalysis,
    message: str,
    *,
    fault: Fault | None,
    cause: str,
    at: Occurrence,
    details: Iterable[str | None],
    offers: Iterable[Offer | None],
    is_sure: bool = True,
) -> Finding:
    if fault and not fault.maybe_in(analysis.release):
        fault = None
    mended = fault and fault.fixed_in and features.Feature(fault.fixed_in, "generates the right code")
    return finding(
        "error" if is_sure else "warning",
        "high" if is_sure else "medium",
        f"wrong result{'' if is_sure else ' at other sizes or configs'}: {message}",
        cause=cause,
        at=at,
        details=(*details, f"a fault of torch: {fault}" if fault else _UNKNOWN),
        offers=(*offers, features.upgrade(mended, analysis.release) if mended else None),
        data={
            "wrong_result": True,
            "torch_issue": fault and fault.issue,
            "releases": fault and fault.seen_in,
        },
    )
