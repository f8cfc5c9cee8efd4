import re
from pathlib import Path

from tests.support import dump_text

SPILLS = "tall_rmsnorm_8192"
HEALTHY = "tall_rmsnorm_8192.split_32"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def save(name, path="train.log"):
    return write(path, dump_text(name))


def renumbered(name):
    """The same dump with other kernel and buffer numbers, other cache paths, and every line moved."""
    text = re.sub(
        r"\b(triton_\w+_|buf)(\d+)\b", lambda match: f"{match[1]}{int(match[2]) + 100}", dump_text(name)
    )
    return "starting\n" * 7 + text.replace("/tmp/", "/scratch/elsewhere/")


def rules_of(report):
    return [finding["rule"] for finding in report["findings"] if finding["severity"] != "note"]
