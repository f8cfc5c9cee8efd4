import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernlint.runtime.child import run_command
from kernlint.runtime.sandbox.policy import Policy
from kernlint.runtime.sandbox.session import sandboxed


class Ran(NamedTuple):
    status: int
    output: str
    withheld: list[str]


def inside(script, cwd=None, **policy):
    with sandboxed(Policy(**policy)) as sandbox, tempfile.TemporaryFile("w+") as output:
        outcome = run_command(
            ["bash", "-ec", script], sandbox=sandbox, cwd=cwd, stdout=output, stderr=output, timeout=120
        )
        output.seek(0)
        return Ran(outcome.status, output.read(), sandbox.withheld().sentences())


def build(name, source, *flags):
    subprocess.run(["cc", "-w", "-x", "c", "-", "-o", name, *flags], input=source, text=True, check=True)


def state(folder):
    statuses = {path: path.lstat() for path in [Path(folder), *Path(folder).rglob("*")]}
    return {path: (status.st_size, status.st_ctime_ns, status.st_mode) for path, status in statuses.items()}
