import functools
import tarfile
import tempfile
from pathlib import Path

import kernlint
from tests.support import ROOT

_UNPACKED = tempfile.TemporaryDirectory(prefix="captures-")


@functools.cache
def captured(name):
    """The folder of the stored capture called `name`. Tests share it, so copy it to change it."""
    with tarfile.open(ROOT / "fixtures" / "captures" / f"{name}.tar.xz") as archive:
        archive.extractall(_UNPACKED.name, filter="data")
    return Path(_UNPACKED.name, name)


@functools.cache
def report_on(name):
    return kernlint.analyze(captured(name))


def line_of(text):
    """The number of the first line with this text, in the program of the captures under `eager/`."""
    lines = (ROOT / "fixtures" / "programs" / "eager" / "loops.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)
