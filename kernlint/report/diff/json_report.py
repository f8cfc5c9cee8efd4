"""A diff as JSON. docs/analyze.md describes it; fields may be added, and never change or go."""

from __future__ import annotations

from kernlint._version import __version__
from kernlint.analysis.diff.records import Diff, KernelChange, KernelSummary, KernelTotals, Side
from kernlint.report.document import reported_finding
from kernlint.report.json_fields import Json, json_text, pick

SCHEMA_VERSION = 1
_SUMMED = ("launches", "loads", "bytes_moved", "time_us", "predicted_us", "unknown")


def render_diff_json(diff: Diff) -> str:
    document = {
        "schema_version": SCHEMA_VERSION,
        "kernlint_version": __version__,
        "complete": diff.complete,
        **{label: _side(side) for label, side in diff.sides.items()},
        "findings": {state: [*map(reported_finding, each)] for state, each in diff.findings.items()},
        "kernels": [*map(_change, diff.kernels)],
        **pick(diff, "unchanged_kernels", "reworded_kernels", "calls", "graphs", "assumptions"),
    }
    return json_text(document)


def _side(side: Side) -> Json:
    skipped = [pick(item, "location", "reason", "loss") for item in side.skipped]
    return {
        **pick(side, "name", "torch"),
        "gpu": side.card,
        **pick(side, "complete", "whole_step", "totals"),
        "skipped": skipped,
    }


def _change(change: KernelChange) -> Json:
    return {
        "change": change.change,
        "old": [*map(_kernel, change.old)],
        "new": [*map(_kernel, change.new)],
        "new_spill": change.new_spill,
        "before": _together(change.before),
        "after": _together(change.after),
    }


def _kernel(kernel: KernelSummary) -> Json:
    return {
        **pick(kernel, "graph", "name", "kind", "location", "source_ops", *_SUMMED, "config", "limited_by"),
        **pick(kernel.resources, "registers", "spill_words"),
        "spills": kernel.spills,
        "evidence": kernel.resources.evidence,
    }


def _together(totals: KernelTotals) -> Json:
    return pick(totals, *_SUMMED) | pick(totals.resources, "registers", "spill_words")
