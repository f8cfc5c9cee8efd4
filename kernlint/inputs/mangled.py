"""What terminals and log collectors do to lines: wrap them, cut them, repeat them, or reverse their order."""

from __future__ import annotations

import math
import re
from itertools import groupby, islice, pairwise

from kernlint.inputs.message import LAST_LINE, LogMessage
from kernlint.inputs.prefixes import TORCH_PREFIX, pattern_for

_FEWEST_WRAPPED = 3
_MOST_LOOKED_AT = 50
_FEWEST_REPEATED = 10
_METADATA = re.compile(r" +(?:triton|inductor)_meta=\{")
_MAY_STAY_OPEN = ("'''", '"""', "(", "{", "[", "\\")


class Rejoiner:
    """Mends the hard-wrapped lines of one log. The rest of a line follows a full one, with no prefix."""

    def __init__(self) -> None:
        self.width: int | None = None
        self._held: list[bytes] = []  # the pieces of a line that may go on in the next block

    def rejoin(self, block: bytes) -> bytes:
        """Blank lines take the place of the pieces, so that line numbers hold."""
        *lines, unfinished = block.split(b"\n")
        self.width = self.width or _wrapping_width(lines)
        if self.width is None:
            return block
        mended = []
        for line in lines:
            # A terminal drops a space that falls at the end of a row.
            if self._held and len(self._held[-1]) >= self.width - 1 and not TORCH_PREFIX.search(line):
                self._held[-1] = self._held[-1].ljust(self.width)
                self._held.append(line)
            else:
                mended.append(self.release())
                self._held = [line]
        return b"".join(mended) + (self.release() + unfinished if unfinished else b"")

    def release(self) -> bytes:
        pieces, self._held = self._held, []
        prefix = TORCH_PREFIX.search(pieces[0]) if len(pieces) > 1 else None
        if prefix and prefix.start():  # a launcher that cuts long lines labels each piece
            label = pattern_for(pieces[0][: prefix.start()])
            pieces[1:] = (piece[at.end() :] if (at := label.match(piece)) else piece for piece in pieces[1:])
        return b"".join(pieces) + b"\n" * len(pieces)


def _wrapping_width(lines: list[bytes]) -> int | None:
    width = max(map(len, filter(bytes.isascii, lines)), default=0)
    full = islice((pair for pair in pairwise(lines) if len(pair[0]) == width), _MOST_LOOKED_AT)
    goes_on = [not TORCH_PREFIX.search(after) for line, after in full if TORCH_PREFIX.search(line)]
    return width if sum(goes_on) >= max(_FEWEST_WRAPPED, len(goes_on) / 2) else None


def put_in_order(message: LogMessage) -> None:
    """Undo a second log handler, which repeats every line, and an export that lists the newest first."""
    if len(set(message.lines[:_FEWEST_REPEATED])) <= _FEWEST_REPEATED // 2 + 1:
        _drop_repeats(message)
    if is_backwards(message):
        message.lines.reverse()
        message.numbers.reverse()
        message.start = message.numbers[0]


def is_backwards(message: LogMessage) -> bool:
    return any(re.match(LAST_LINE, line) for line in message.lines[:3]) and len(message.lines) > 3


def _drop_repeats(message: LogMessage) -> None:
    runs = [list(run) for _, run in groupby(range(len(message.lines)), message.lines.__getitem__)]
    times = math.gcd(*map(len, runs[1:-1]))
    if times > 1 and len(runs) >= _FEWEST_REPEATED:
        kept = [index for run in runs for index in run[::times]]
        message.lines = [message.lines[index] for index in kept]
        message.numbers = [message.numbers[index] for index in kept]


def first_shortened(lines: list[str]) -> int | None:
    """The first line that was cut, or wrapped and not mended. A kernel's metadata is long, so it shows."""
    longest = max(map(len, lines))
    for index, line in enumerate(lines[:-1]):
        if _METADATA.match(line):
            if line.count("{") > line.count("}") and not line.endswith("{"):
                return index
        elif len(line) == longest and _is_unfinished(line):
            return index
    return None


def _is_unfinished(line: str) -> bool:
    if line.lstrip().startswith(("#", "//")) or line.endswith(_MAY_STAY_OPEN):
        return False
    return line.count("(") > line.count(")") or re.match(r" +(?:\w+, ){9}[^=]*$", line) is not None
