"""The rows of the result, which are built last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernlint.experiment.generated import Generated, finding_rows
from kernlint.experiment.intervals import estimate
from kernlint.experiment.runs import Sample
from kernlint.experiment.verify import numerics, verdicts
from kernlint.experiment.verify.scores import CodeChanges, Trials, score
from kernlint.experiment.verify.trial import Trial
from kernlint.model.verification import KernelRow, PreviewRatios, Status, StoredChange, VariantRow, Verdict
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.probe.redaction import redact_command
from kernlint.remedy.knobs import REWRITE_CAVEATS

_VERDICTS: dict[Status, Verdict] = {"same code": "no change", "not applied": "not applied"}


def build_rows(baseline: Trial, tried: Iterable[Trials]) -> list[VariantRow]:
    first = _row(Trials(baseline.variant, baseline if baseline.runs else None), baseline)
    own_noise = numerics.own_noise(baseline.runs) if baseline.runs else None
    first = replace(first, time_verdict=None, memory_verdict=None, code_changed=None, numerics=own_noise)
    rows = [first, *(_row(trials, baseline) for trials in tried)]
    titles = Counter(row.title for row in rows)
    return [row if titles[row.title] == 1 else replace(row, title=f"{row.title} ({row.id})") for row in rows]


def _row(trials: Trials, baseline: Trial) -> VariantRow:
    variant, first, alone, found = trials.variant, trials.first, trials.alone, score(trials, baseline)
    timed, code = found.comparison, found.code or CodeChanges()
    if variant.kind != "setting" and found.status != "not applied":
        variant = replace(variant, change=variant.change - found.idle)
    change = variant.change
    names = dict.fromkeys(edit.subject for edit in (change - found.idle).of(Rewrite))
    caveats = (f"rewrite={name}: {REWRITE_CAVEATS[name]}" for name in names if name in REWRITE_CAVEATS)
    document = change.to_document() if change.needs_apply else None
    row = VariantRow(
        variant.id,
        variant.kind,
        variant.title,
        StoredChange(change.options, document, variant.command and redact_command(variant.command)),
        found.status,
        method=found.method,
        conditions=(*caveats, *variant.conditions),
        builds_on=variant.parent.id if variant.parent else None,
        gpu_time_us=timed.gpu,
        kernel_time_us=timed.kernel,
        wall_time_us=timed.wall,
        peak_bytes=timed.peak,
        by_wall_time=found.is_timed and timed.by_wall,
        wall_retimed=found.retimed,
        added_time=found.added_time,
        confirmation=found.confirmation,
        findings_gone=code.findings_gone,
        findings_new=code.findings_new,
        unsafe=code.unsafe,
    )
    if first is None:
        return row
    row = _with_code(row, alone if alone and alone.runs else first, baseline)
    row = replace(row, compile_seconds=(first.runs[0].compile_seconds or None) if first.runs else None)
    if trials.preview and not trials.preview.failure:
        expected = verdicts.compare(trials.preview, baseline)
        quantities = (expected.gpu, expected.wall, expected.peak)
        ratios = (each.ratio.value if each and each.ratio else None for each in quantities)
        row = replace(row, predicted=PreviewRatios(*ratios))
    if failed := trials.failed:
        verdict = _VERDICTS.get(found.status, "inconclusive")
        row = replace(
            row, detail=failed.detail, log=failed.log or None, time_verdict=verdict, memory_verdict=verdict
        )
        if found.status == "same code":
            return replace(row, code_changed=False)
        return replace(row, took_effect=False) if found.status == "not applied" else row
    troubles = [rank.detail for run in first.runs for rank in run.ranks if rank.detail]
    if first.method == "fresh" and any(run.is_mostly_disturbed for run in first.runs):
        troubles.append("the compiler was at work during most of the timed steps: raise --skip")
    return replace(
        row,
        detail=troubles[0] if troubles else first.detail,
        runs=len((alone or first).samples) if alone or first.method == "fresh" else 0,
        time_verdict=timed.time_verdict,
        memory_verdict=verdicts.verdict_of(timed.peak),
    )


def _with_code(row: VariantRow, trial: Trial, baseline: Trial) -> VariantRow:
    ours, theirs = trial.generated, baseline.generated
    if not (ours and theirs):
        return row
    return replace(
        row,
        numerics=trial.numerics,
        torch_version=trial.torch_version,
        kernels=_kernel_rows(ours, trial.samples),
        findings=finding_rows(ours.findings) if ours.report else None,
        took_effect=bool(trial.variant.change) or None,
        code_changed=ours.code != theirs.code if ours.code or theirs.code else None,
    )


def _kernel_rows(generated: Generated, samples: Sequence[Sample]) -> tuple[KernelRow, ...]:
    """The slowest first. A trace cannot tell two graphs' kernels of one name apart."""
    flagged = {(place.graph, place.kernel) for finding in generated.findings for place in finding.occurrences}
    rows = []
    for graph in generated.graphs:
        where = " ".join(filter(None, [graph.phase, graph.compile_id])) or None
        for kernel in graph.kernels:
            row = KernelRow(kernel.name, where, flagged=(graph.id, kernel.name) in flagged)
            if ran := graph.run and graph.run.chosen.get(kernel.name):
                row = replace(row, blocks=ran.config.blocks, num_warps=ran.config.num_warps)
                row = replace(row, registers=ran.resources.registers, spill_words=ran.resources.spill_words)
            if row not in rows:  # ranks that got other batches have graphs of their own
                rows.append(row)
    graphs_by_name = Counter(name for name, _ in {(row.name, row.graph) for row in rows})
    for at, row in enumerate(rows):
        times = [time for sample in samples if (time := sample.by_kernel_us.get(row.name))]
        if times and graphs_by_name[row.name] == 1:
            rows[at] = replace(row, time_us=estimate(times))
    return tuple(sorted(rows, key=lambda row: -row.time_us.value if row.time_us else 0))
