"""The files of a capture, in a folder or out of an archive.

capture.json          the format's version, and why the capture broke off if it did
graphs/KEY.py         each generated module, as Inductor wrote it
processes/*.jsonl     a journal for each process
"""

from __future__ import annotations

import errno
import fnmatch
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

MANIFEST = "capture.json"
FORMAT = "kernlint-capture"
DRAFT = ".draft"  # inside a capture, the one that is to replace it
PART_OF_A_CAPTURE = re.compile(r"(.*/)??(capture\.json|graphs/\w+\.py|processes/[\w-]+\.jsonl)")


class CaptureFiles(NamedTuple):
    """Files are named from the top of the capture."""

    root: str | Path
    unpacked: Mapping[str, bytes] | None = None

    def path(self, name: str) -> str:
        return str(Path(self.root, name)) if self.unpacked is None else f"{self.root}{name}"

    def matching(self, pattern: str) -> list[str]:
        if self.unpacked is not None:
            return sorted(fnmatch.filter(self.unpacked, pattern))
        files = filter(Path.is_file, Path(self.root).glob(pattern))
        return sorted(str(file.relative_to(self.root)) for file in files)

    def read(self, name: str) -> bytes:
        if not (os.path.isfile(self.path(name)) if self.unpacked is None else name in self.unpacked):
            raise OSError(errno.ENOENT, "it is missing from the capture")
        return Path(self.root, name).read_bytes() if self.unpacked is None else self.unpacked[name]


def is_capture(files: CaptureFiles) -> bool:
    """One with a damaged manifest still counts, so that its reader can say so."""
    try:
        return FORMAT.encode() in files.read(MANIFEST) or bool(files.matching("processes/*-*.jsonl"))
    except OSError:
        return False


def is_capture_folder(path: str | Path) -> bool:
    return is_capture(CaptureFiles(path))
