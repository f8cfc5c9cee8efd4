"""kernlint: a linter for the code that torch.compile generates."""

from kernlint._version import __version__

__all__ = ["__version__"]
