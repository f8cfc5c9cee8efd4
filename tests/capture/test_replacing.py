"""What becomes of an earlier capture, and how one that broke off is recorded."""

import subprocess
import sys
from pathlib import Path

import pytest

import kernlint
from kernlint.inputs.read import read_inputs
from tests.capture.helpers import wait_for
from tests.support import dump, run_kernlint

# Writes a graph as the probe would, then runs its last argument.
PROGRAM = """
import json, os, pathlib, shutil, sys, time
from kernlint_probe.hooks import guarded
plugins = json.loads(pathlib.Path(os.environ["KERNLINT_PROBE"], "plugins.json").read_text())
shutil.copy("module.py", os.path.join(plugins["capture.command"]["folder"], "graphs", sys.argv[1] + ".py"))
exec(sys.argv[2])
"""
WAIT = "open('ready', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)"


def capturing(name, then=""):
    return ["capture", "-o", "run", "--", sys.executable, "-c", PROGRAM, name, then]


def graphs():
    return [path.stem for path in Path("run/graphs").iterdir()]


@pytest.fixture(autouse=True)
def earlier(cheap_inductor):
    Path("module.py").write_text(read_inputs([str(dump("rmsnorm_8192"))]).modules[0].text)
    assert run_kernlint(*capturing("earlier")).returncode == 0


def test_a_capture_with_a_graph_replaces_the_earlier_one():
    Path("run/notes.txt").write_text("mine")
    assert run_kernlint(*capturing("later")).returncode == 0
    assert graphs() == ["later"] and kernlint.analyze("run").complete
    assert {path.name for path in Path("run").iterdir()} == {
        "capture.json",
        "graphs",
        "processes",
        "notes.txt",
    }


@pytest.mark.parametrize("command", [[sys.executable, "trian.py"], ["sh", "-c", "pyhton train.py; true"]])
def test_a_typo_keeps_the_earlier_capture_and_fails(command):
    done = run_kernlint("capture", "-o", "run", "--", *command)
    assert done.returncode == 2 and "the earlier capture in run is kept" in done.stderr
    assert graphs() == ["earlier"] and kernlint.analyze("run").complete


def test_a_full_disk_keeps_the_earlier_capture_and_fails():
    done = run_kernlint(*capturing("later", "guarded(pathlib.Path('/dev/full').write_text)('a graph')"))
    assert done.returncode == 2 and "No space left on device; the earlier capture is kept" in done.stderr
    assert graphs() == ["earlier"]


def test_a_folder_of_the_users_is_left_whole():
    Path("paper/.draft").mkdir(parents=True)
    done = run_kernlint("capture", "-o", "paper", "--", "true")
    assert done.returncode == 2 and "holds other files" in done.stderr and Path("paper/.draft").exists()


def test_a_second_run_into_the_folder_is_refused():
    with subprocess.Popen([sys.executable, "-m", "kernlint", *capturing("first", WAIT)]) as first:
        wait_for("ready")
        second = run_kernlint(*capturing("second"))
        Path("go").touch()
    assert second.returncode == 2 and "another capture is writing to run" in second.stderr
    assert (first.returncode, graphs()) == (0, ["first"])


def test_a_program_that_failed_is_recorded():
    assert run_kernlint(*capturing("later", "sys.exit(7)")).returncode == 7
    [loss] = kernlint.analyze("run").losses
    assert loss.loss == "program" and "status 7" in loss.reason


@pytest.mark.parametrize(
    ("folder", "graph", "losses"), [("run", "earlier", []), ("new", "later", ["capture"])]
)
def test_a_kernlint_that_is_killed_keeps_the_earlier_capture_or_marks_its_own(folder, graph, losses):
    words = [folder if word == "run" else word for word in capturing("later", WAIT)]
    with subprocess.Popen([sys.executable, "-m", "kernlint", *words]) as parent:
        wait_for("ready")
        parent.kill()
    assert Path(folder, "graphs", f"{graph}.py").exists()
    assert [each.loss for each in kernlint.analyze(folder).losses] == losses
