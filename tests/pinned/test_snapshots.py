"""What each rule says on its fixtures, so that any change of wording or verdict shows in review.

After a change that is meant: `scripts/test tests/pinned --snapshot-update`.
"""

import json
import subprocess
from collections import defaultdict

import pytest
from click.testing import CliRunner
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from kernlint.cli import main
from kernlint.engine.registry import all_rules
from tests.rules.support import CASES, table
from tests.support import ROOT, dump, trace


def relative(path):
    return str(path.relative_to(ROOT))


def log(name):
    return relative(dump(name))


def traced(name):
    return log(name), "--profile", relative(trace(name))


TALL = "tall_rmsnorm_8192"
# By rule, the arguments of `kernlint analyze`: runs that need a capture or flags, then each case's two dumps.
RUNS = defaultdict(list)
for row in table("tests/rules/snapshots.tsv"):
    RUNS[row["rule"]].append(tuple(row["arguments"].split()))
for case in CASES:
    RUNS[case["rule"]] += [(log(case["fires_on"]),), (log(case["quiet_on"]),)]


class TextFile(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder in which every input has a short path that is the same on any machine."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "fixtures").symlink_to(ROOT / "fixtures")
    for archive in (ROOT / "fixtures" / "captures").rglob("*.tar.xz"):
        subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder


@pytest.fixture
def text_file(snapshot, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    return snapshot.use_extension(TextFile)


def kernlint(*args):
    done = CliRunner().invoke(main, args, catch_exceptions=False)
    assert done.exit_code in (0, 1), done.output
    return done.stdout


@pytest.mark.parametrize("rule", all_rules())
def test_rule(rule, text_file):
    assert RUNS[rule], f"{rule} has no fixture: add one to fixtures/cases.tsv, or tests/rules/snapshots.tsv"
    sections = []
    for run in dict.fromkeys(RUNS[rule]):
        command = ("analyze", *run, "--select", rule, "--no-config")
        paragraphs = kernlint(*command).split("\n\n")
        findings = json.loads(kernlint(*command, "--format", "json"))["findings"]
        sections += [
            f"$ kernlint {' '.join(command)}",
            *(text.rstrip() for text in paragraphs if f"[{rule}]: " in text.partition("\n")[0]),
            json.dumps(findings, indent=1),
        ]
    assert "\n\n".join(sections) + "\n" == text_file


COMMANDS = {
    "analyze": ("analyze", log("ce_scaled"), "--notes"),
    "analyze-capture": ("analyze", "training"),
    "analyze-traced": ("analyze", *traced(TALL)),
    "analyze-markdown": ("analyze", log(TALL), "--format", "markdown"),
    "kernels": ("kernels", log("ce_scaled")),
    "diff": ("diff", log(f"{TALL}.split_32"), log(TALL)),
    "fix": ("fix", log("decoder_recurrent")),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_command(name, text_file):
    assert kernlint(*COMMANDS[name]) == text_file
