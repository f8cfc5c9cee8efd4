"""Where results and progress go."""

import os
import sys

import click

from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from kernlint.text import printable


def wants_colour(path: str | None = None) -> bool:
    if path not in (None, "-") or os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty()


def require_folder_of(path: str | None) -> None:
    """Before slow work, whose result would be lost."""
    if path and path != "-" and not os.path.isdir(os.path.dirname(path) or "."):
        raise KernlintError(f"cannot write {path}: its folder does not exist")


def emit(text: str, path: str | None = None) -> None:
    """Write a result to `path`, or to standard output."""
    if path not in (None, "-"):
        write_atomically(str(path), text)
        return
    encoding = sys.stdout.encoding or "utf-8"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False, color=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush on exit fails too
        raise KernlintError(f"cannot write to standard output: {error.strerror}") from error


def tell(message: str) -> None:
    """A line of progress, on standard error."""
    from kernlint.probe.redaction import redact

    click.echo(printable(redact(message)), err=True)
