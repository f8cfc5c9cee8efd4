"""What a capture holds, and how its program ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernlint.capturing.failure import Failure, failure_of
from kernlint.capturing.folder import CaptureDraft
from kernlint.errors import KernlintError
from kernlint.inputs.capture_files import CaptureFiles
from kernlint.inputs.journal.facts import process_facts
from kernlint.inputs.journal.reading import read_journals
from kernlint.probe.redaction import shown_command
from kernlint.runtime.child import Outcome
from kernlint.runtime.dependencies import Dependencies
from kernlint.runtime.sandbox.session import Sandbox
from kernlint.runtime.sandbox.withheld import Withheld

NOT_PROBED = (
    "no Python imported torch with the probe inside. The probe travels in PYTHONPATH, so it misses a Python "
    "started with -I or -E, in a container or over ssh, or by a script that replaces PYTHONPATH instead of "
    "adding to it"
)


@dataclass(frozen=True, slots=True)
class Captured:
    folder: Path
    graphs: int
    ranks: tuple[int, ...]
    steps: int | None
    step: str | None  # what was taken for one
    assumptions: tuple[str, ...]
    faults: tuple[str, ...]  # of the probe; the capture may lack something
    dependencies: Dependencies | None = None
    outcome: Outcome | None = None
    compiler_events: tuple[str, ...] = ()  # graph breaks, and frames that run eagerly
    kept_earlier: bool = False  # it had nothing, so `folder` still holds an earlier capture
    failure: Failure | None = None
    gap: str | None = None  # why it may lack something, though the program did not fail
    withheld: Withheld = Withheld()


class CaptureFailed(KernlintError):
    """The program failed. `captured` holds what it had compiled by then."""

    def __init__(self, message: str, failure: Failure, captured: Captured) -> None:
        super().__init__(message)
        self.failure, self.captured = failure, captured


def finish(draft: CaptureDraft, outcome: Outcome, sandbox: Sandbox | None) -> Captured:
    if causes := outcome.notes.get("unwritten"):
        kept = "; the earlier capture is kept" if draft.keeps_earlier else ""
        raise KernlintError(
            f"cannot write the capture to {draft.folder}: {causes[0] or 'the disk is full'}{kept}"
        )
    withheld = sandbox.withheld() if sandbox else Withheld()
    draft.assume(withheld.sentences())
    failure, gap = failure_of(outcome, sandbox), _gap(outcome)
    if failure and (settled := outcome.notes.get("overtime")):
        # It ran on only to be watched, and made-up values often fail a later evaluation or checkpoint.
        why = str(failure).splitlines()[0].rstrip(":")
        draft.assume([f"nothing new compiled after step {settled[0]}, and the watch ended later, when {why}"])
        failure, gap = None, None if gap and why in gap else gap
    loss = f"the captured program failed: {failure}" if failure else gap
    draft.finish(loss and loss.splitlines()[0].rstrip(":"), failed=bool(failure))
    journals = read_journals(CaptureFiles(draft.path), [])
    assumed = [
        text for journal in journals for graph in journal.graphs.values() for text in graph.assumptions
    ]
    assumed += [text for journal in journals for text in journal.assumptions]
    steps = next((journal.steps for journal in journals if journal.steps), None)
    return Captured(
        folder=draft.folder,
        graphs=len(list(draft.path.glob("graphs/*.py"))),
        ranks=tuple(sorted({rank for journal in journals for rank in journal.ranks})),
        steps=steps.count if steps else None,
        step=steps.description if steps else None,
        assumptions=tuple(dict.fromkeys(assumed)),
        faults=tuple(dict.fromkeys(fault for journal in journals for fault in journal.faults)),
        outcome=outcome,
        compiler_events=tuple(
            str(each) for journal in journals for each in process_facts(journal).compiler_events
        ),
        kept_earlier=draft.keeps_earlier,
        failure=failure,
        gap=gap,
        withheld=withheld,
    )


def require_success(
    target: str | Sequence[str], captured: Captured, names_folder: bool, output: Sequence[str] = ()
) -> Captured:
    """`captured`, or else the error that says what went wrong."""
    assert captured.outcome is not None
    notes, is_function = captured.outcome.notes, isinstance(target, str)
    name = target if is_function else shown_command(target)
    if captured.failure:
        lines = [f"cannot capture {name}: {captured.failure}"]
        if "failure" not in notes and "refusal" not in notes and not any(notes.get("crash", ())):
            lines += output
        elif " raised " in captured.failure.text and is_function:
            lines.append("KERNLINT_DEBUG=1 shows the traceback.")
    elif captured.graphs or captured.compiler_events:
        return captured
    elif is_function:
        lines = [f"{name} compiled nothing: its step must call what `torch.compile` returns"]
    else:
        reason = "the program ran nothing under `torch.compile`" if captured.outcome.probed else NOT_PROBED
        lines = [f"nothing was captured from {name}: {captured.gap or reason}"]
    if names_folder and captured.kept_earlier:
        lines.append(f"The earlier capture in {captured.folder} is kept.")
    elif names_folder and captured.graphs:
        lines.append(f"What was compiled before that is in {captured.folder}.")
    message = "\n".join(lines)
    raise CaptureFailed(message, captured.failure, captured) if captured.failure else KernlintError(message)


def _gap(outcome: Outcome) -> str | None:
    if outcome.interrupted:
        return "the capture was interrupted"
    if "still_compiling" in outcome.notes:
        return "the program was stopped while it still compiled in every step; more `steps` let it go on"
    return next(iter(outcome.notes.get("gap", ())), None)
