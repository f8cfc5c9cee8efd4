"""Making the ranks of one machine agree, so that all time the same steps and stop at the same one.

They vote through files: a collective of ours would interleave with the program's own.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

_PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.002


class Ballot:
    def __init__(self, folder: Path, ranks: int) -> None:
        self._folder, self._ranks = folder, ranks
        self._count = 0
        self.missed = False  # the last vote lacked a rank, as when only rank 0 evaluates

    def unanimous(self, mine: bool) -> bool:
        """Whether every rank says yes. Each rank gets the same answer."""
        if self._ranks == 1:
            return mine
        self._count += 1
        box = self._folder / str(self._count)
        box.mkdir(parents=True, exist_ok=True)
        (box / f"vote.{os.getpid()}.{mine}").touch()
        others_voting = len(list(self._folder.glob("1/vote.*"))) > 1
        deadline = time.monotonic() + (_PATIENCE_SECONDS if others_voting or not self.missed else 0)
        decision = box / "decision"
        while not decision.is_symlink():
            votes = [path.suffix for path in box.glob("vote.*")]
            complete = len(votes) >= self._ranks
            if complete or time.monotonic() > deadline:
                with contextlib.suppress(FileExistsError):  # the first to decide does so for all
                    decision.symlink_to(str(".False" not in votes) if complete else "missed")
            else:
                time.sleep(_POLL_SECONDS)
        self.missed = os.readlink(decision) == "missed"
        return os.readlink(decision) == "True"
