"""One real pair of modules, and the ways in which people come to have saved them."""

import itertools
import re

from kernlint.inputs.read import read_inputs
from tests.support import ROOT, dump_text

FORMS = ROOT / "fixtures" / "forms"
TAG = "[__output_code] "


def modules_of(log):
    """The modules of a clean log, by the plainest method, to compare the readers with."""
    messages = "\n".join(line.split(TAG, 1)[1] for line in log.split("\n") if TAG in line)
    found = re.findall(r"(?s)Output code: \n(.*?)\nOutput code written to", messages)
    return [text.strip() + "\n" for text in found]


LOG = dump_text("tall_rmsnorm_8192")
MODULES = FORWARD, BACKWARD = modules_of(LOG)
LINES = LOG.splitlines()


def read(folder, content, name="train.log"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_inputs([str(path)])


def texts(inputs):
    return [module.text for module in inputs.modules]


def reasons(entries):
    return "\n".join(entry.reason for entry in entries)


def joined(lines):
    return "".join(line + "\n" for line in lines)


def each_line(change, lines=LINES):
    return joined(change(number, line) for number, line in enumerate(lines))


def logged(prefix, every_line=True, modules=MODULES):
    """The modules under another logging format."""
    lines = []
    for text in modules:
        lines.append(f"{prefix}Output code: ")
        lines += [(prefix if every_line else "") + line for line in text.split("\n")]
        lines += [f"{prefix}Output code written to: /tmp/ab/cab.py", "step 1 of 10"]
    return joined(lines)


def on_rank(rank, front="[rank{rank}]:", lines=LINES, pid=None):
    """The log as that rank writes it: on its own device, with its own pid and cache folder."""
    text = joined(lines)
    text = re.sub(r"(\.\d{6}) \d+ ", rf"\1 {4000 + rank if pid is None else pid} ", text)
    text = re.sub(r"(cuda:|index=|_DeviceGuard\(|set_device\(|raw_stream\(|stream)0", rf"\g<1>{rank}", text)
    if rank:
        text = text.replace("/tmp/inductor/", f"/tmp/inductor{rank}/")
    return [front.format(rank=rank) + line for line in text.splitlines()]


def interleaved(*logs):
    return joined(line for lines in itertools.zip_longest(*logs) for line in lines if line is not None)


def assert_lines_point_at_the_text(inputs, content):
    given = re.sub(r"\x1b\[[0-9;]*[mK]", "", content).split("\n")
    for module in inputs.modules:
        lines = module.text.splitlines()
        assert len(module.lines) == len(lines)
        for line, number in zip(lines, module.lines, strict=True):
            assert line.strip() in given[number - 1]
