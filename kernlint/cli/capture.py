"""`kernlint capture`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options
from kernlint.cli.output import tell
from kernlint.text import plural

if TYPE_CHECKING:
    from kernlint.capturing.result import Captured


@click.command("capture")
@click.option(
    "-o",
    "--output",
    "folder",
    default="kernlint-capture",
    show_default=True,
    metavar="DIR",
    help="The capture folder to write.",
)
@click.option("--gpu", metavar="NAME", help="Use no GPU: generate the code for this card, such as h100.")
@click.option("--python", metavar="PATH", help="The Python or environment that has your torch.")
@options.step_options
@click.option(
    "--world-size", type=click.IntRange(1), metavar="N", help="With --gpu: how many ranks to pretend."
)
@options.sandbox_options
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND | FILE.py:FUNCTION")
def command(
    folder: str,
    gpu: str | None,
    python: str | None,
    steps: int | None,
    step: str | None,
    world_size: int | None,
    words: tuple[str, ...],
    **flags: Any,
) -> None:
    """Run a program and keep every graph that it compiles, for `kernlint analyze DIR`.

    \b
      kernlint capture --gpu h100 -- python train.py
      kernlint capture --steps 5 -- torchrun --nproc-per-node 8 train.py
      kernlint capture --gpu h100 model.py:build

    The program needs no change, and its environment needs no kernlint. With --gpu it runs on fake tensors,
    and is stopped once it compiles nothing new. FUNCTION takes no arguments, builds the model on `cuda`,
    and returns one step. With --gpu, --steps or a FUNCTION, a sandbox keeps it from your files and the
    network. Otherwise it runs for real, and its exit status comes through.
    """
    from kernlint.analysis.cards import find_card
    from kernlint.capturing import programs
    from kernlint.cli import reviewing

    is_target = len(words) == 1 and programs.is_target(words[0])
    if world_size and not gpu:
        raise click.UsageError("--world-size goes with --gpu; a real run has the ranks that it starts")
    if flags["writable"] and not (gpu or steps or is_target):
        raise click.UsageError("--writable goes with --gpu or --steps; a whole run writes what it writes")
    policy = options.pop_policy(flags)
    if step and is_target:
        raise click.UsageError("--step goes with a command; a target returns its step")

    target = words[0] if is_target else words
    shared: dict[str, Any] = {"steps": steps, "step": step, "policy": policy}
    if gpu:
        card = find_card(gpu, reviewing.project_config(None).cards)
        captured = programs.capture_without_gpu(
            target, card, folder, python, world_size=world_size, show_output=True, **shared
        )
    else:
        captured = programs.capture_for_real(target, folder, python, **shared)
    for line in _summary(captured, steps, is_target):
        tell(f"kernlint: {line}")
    # With no GPU, a failure has been raised by now, unless it only ended the watch.
    outcome = captured.outcome
    status = outcome.status if outcome and (outcome.interrupted or not gpu) else 0
    raise click.exceptions.Exit(
        status or (2 if captured.kept_earlier or captured.failure or captured.gap else 0)
    )


def _summary(captured: Captured, steps_wanted: int | None, is_target: bool) -> Iterator[str]:
    from kernlint.capturing.result import NOT_PROBED

    outcome, folder = captured.outcome, shlex.quote(str(captured.folder))
    assert outcome is not None
    assumed = dict.fromkeys((*captured.assumptions, *captured.withheld.sentences()))
    yield from (f"assumed: {assumption}" for assumption in assumed)
    yield from (f"the capture may lack something: {fault}" for fault in captured.faults)
    if not captured.graphs and not captured.compiler_events:
        reason = "the program compiled no graph with Inductor" if outcome.probed else NOT_PROBED
        yield f"nothing was captured: {captured.failure or reason}"
        if captured.kept_earlier:
            yield f"the earlier capture in {folder} is kept"
        return
    if captured.failure:
        yield f"the capture is incomplete, since the program failed: {captured.failure}"
    elif captured.gap:
        yield f"the capture is incomplete: {captured.gap}"
    if captured.step and not is_target:
        why = ", once compilation had settled" * ("settled" in outcome.notes)
        ending = f"stopped after {plural(captured.steps or 0, 'step')}{why}; " if outcome.stopped else ""
        yield f"{ending}a step is {captured.step}"
    if steps_wanted and not is_target and not outcome.stopped:
        seen = f"before step {steps_wanted} did" if captured.step else "with no step seen; --step names one"
        yield f"the program ended {seen}"
    if not captured.graphs:
        yield captured.compiler_events[0]
    ranks = f" from {plural(len(captured.ranks), 'rank')}" if len(captured.ranks) > 1 else ""
    yield f"captured {plural(captured.graphs, 'graph')}{ranks}. Next: kernlint analyze {folder}"
