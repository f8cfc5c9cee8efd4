"""Progress on standard error, shown only for work that turns out to be slow."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from kernlint.text import printable

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much is done: a bar on a terminal, occasional lines elsewhere."""
    label = printable(label)
    due = time.monotonic() + _QUIET_SECONDS
    draw: Callable[[int], None] | None = None
    told = 0

    def update(done: int) -> None:
        nonlocal draw, due, told
        if draw is None and time.monotonic() >= due:
            if sys.stderr.isatty():
                draw = _start_bar(label, total, stack)
            elif done not in (told, total):
                print(f"{label}: {f'{done / total:.0%}' if total else f'{done:,}'}", file=sys.stderr)
                due, told = time.monotonic() + _SECONDS_BETWEEN_LINES, done
        if draw is not None:
            draw(done)

    with ExitStack() as stack:
        yield update


def _start_bar(label: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(escape(label), total=total)
    return lambda done: bar.update(task, completed=done)
