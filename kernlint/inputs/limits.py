"""How much input is too much. docs/analyze.md states these for users."""

from kernlint.errors import KernlintError
from kernlint.text import format_bytes

LINE_BYTES = 16 << 20
MODULE_BYTES = 256 << 20
MODULE_LINES = 1_000_000
IN_MEMORY_BYTES = 512 << 20  # what cannot be streamed: a notebook, a page, a zip that is not a plain file
NESTING = 5  # archives and compression inside one another
ARCHIVE_MEMBERS = 500_000
FREE_EXPANSION_BYTES = 2 << 30
EXPANSION_RATIO = 500


class LimitError(KernlintError):
    """A limit was passed. Unlike a damaged file in a folder, this always ends the run."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"cannot read {name}: {problem}")


class UnpackLimit:
    """Counts what one stored file unpacks to, through every layer, and refuses a decompression bomb."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.stored = 0
        self._unpacked = 0
        self._members = 0

    def expect(self, size: int) -> None:
        allowed = max(FREE_EXPANSION_BYTES, EXPANSION_RATIO * self.stored)
        if self._unpacked + size > allowed:
            raise LimitError(
                self._name,
                f"it expands past the limit of {format_bytes(FREE_EXPANSION_BYTES)} and {EXPANSION_RATIO}"
                " times its size. If it is a real log, unpack it and pipe it to `kernlint analyze -`",
            )

    def add(self, size: int) -> None:
        self.expect(size)
        self._unpacked += size

    def add_member(self) -> None:
        self._members += 1
        if self._members > ARCHIVE_MEMBERS:
            raise LimitError(self._name, f"it holds more than the limit of {ARCHIVE_MEMBERS:,} files")


def check_nesting(name: str, depth: int) -> None:
    if depth > NESTING:
        raise LimitError(name, f"archives and compression are nested past the limit of {NESTING} levels")


def check_module_size(name: str, size: int, lines: int = 0) -> None:
    if size > MODULE_BYTES:
        raise LimitError(name, f"one generated module is over the limit of {format_bytes(MODULE_BYTES)}")
    if lines > MODULE_LINES:
        raise LimitError(name, f"one generated module is over the limit of {MODULE_LINES:,} lines")


def check_line_size(name: str, size: int) -> None:
    if size > LINE_BYTES:
        raise LimitError(name, f"one line of generated code is over the limit of {format_bytes(LINE_BYTES)}")
