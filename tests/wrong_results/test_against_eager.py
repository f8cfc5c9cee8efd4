"""kernlint reports a wrong result exactly where Triton's interpreter gives another result than eager.

The cases are in fixtures/programs/wrong_results. Their code is generated for an H100, with no GPU.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kernlint
from tests.support import PROGRAMS, run_kernlint, torch_python

pytestmark = pytest.mark.torch

CASES = PROGRAMS / "wrong_results"
RULES = sorted({path.stem.replace("_", "-") for path in CASES.glob("*.py")} - {"case", "run"})
RELEASES = ("2.11", "2.16")
# Wrong in 2.11, and not reported: their code is also that of a right program.
KNOWN_MISSES = {"padded_read_in_bounds", "add_along_expanded_rows"}


def generate(python, folder, *cases):
    """Write each case's log to the folder."""
    command = ("python", CASES / "run.py", "--generate", *cases)
    env = {**os.environ, "TORCH_LOGS": "output_code", "KERNLINT_CACHE_DIR": str(folder / "cache")}
    options = ("--gpu", "h100", "--steps", 9999, "--python", python, "-o", folder / "run")
    done = run_kernlint("capture", *options, "--", *command, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    _, *parts = re.split(r"^case (\w+)\n", done.stderr, flags=re.M)
    for name, log in zip(parts[::2], parts[1::2], strict=True):
        (folder / f"{name}.log").write_text("".join(re.findall(r".*\[__output_code\].*\n", log)))


def interpret(python, folder):
    command = [python, Path(__file__).with_name("interpreter.py"), *sorted(folder.glob("*.log"))]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stdout[-200:] + done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def proofs(tmp_path_factory):
    """By release: the folder of logs, and the interpreter's verdicts."""

    def prove(release, folder):
        generate(torch_python(release), folder)
        return folder, interpret(torch_python(release), folder)

    folders = [tmp_path_factory.mktemp("wrong_results") for _ in RELEASES]
    with ThreadPoolExecutor() as pool:
        return dict(zip(RELEASES, pool.map(prove, RELEASES, folders), strict=True))


def reported(path):
    return {finding.rule for finding in kernlint.analyze(path).findings if finding.data.get("wrong_result")}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("release", RELEASES)
def test_a_rule_reports_the_cases_that_differ_from_eager(proofs, release, rule):
    folder, verdicts = proofs[release]
    own = {verdict["case"]: verdict for verdict in verdicts if verdict["rule"] == rule}
    wrong = {name for name, verdict in own.items() if verdict["wrong"]}
    assert len(own) > len(wrong)
    assert wrong == {name for name, verdict in own.items() if verdict["known"]}
    expected = {name: {rule} if name in wrong - KNOWN_MISSES else set() for name in own}
    assert {name: reported(folder / f"{name}.log") for name in own} == expected


@pytest.mark.parametrize("release", RELEASES)
def test_the_capture_draws_the_same_rules_as_its_logs(proofs, release):
    folder, verdicts = proofs[release]
    assert reported(folder / "run") == {verdict["rule"] for verdict in verdicts if verdict["wrong"]}


@pytest.mark.parametrize("release", RELEASES)
def test_a_backward_graph_alone_shows_redrawn_numbers(proofs, release, tmp_path):
    folder, verdicts = proofs[release]
    own = {
        verdict["case"]: bool(verdict["wrong"]) for verdict in verdicts if verdict["rule"] == "redrawn-random"
    }
    for name in own:
        *_, backward = re.split(r"(?m)^(?=.*Output code: $)", (folder / f"{name}.log").read_text())
        (tmp_path / f"{name}.log").write_text(backward)
    assert {name: bool(reported(tmp_path / f"{name}.log")) for name in own} == own
