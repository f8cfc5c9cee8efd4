"""Injecting the probe and stopping process trees. An empty module stands in for torch."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kernlint.errors import KernlintError
from kernlint.runtime.child import find_python, run_command, run_probe
from tests.capture.helpers import is_running, wait_for, wait_until
from tests.support import run_kernlint

# One child in its own session, and one that has also lost its parent.
SCATTER = "setsid sleep 300 & echo $! > pids; (setsid sleep 300 & echo $! >> pids); touch ready; sleep 300"


@pytest.fixture
def bare_python(tmp_path):
    """An environment with nothing installed."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    return str(tmp_path / "bare/bin/python")


def output_of(command, **options):
    with open("output", "w") as output:
        outcome = run_command(command, sandbox=None, stdout=output, stderr=output, **options)
    return outcome, Path("output").read_text()


def scattered():
    pids = [int(word) for word in Path("pids").read_text().split()]
    assert len(pids) == 2
    return pids


def test_only_the_probe_is_exposed_and_it_waits_for_torch(bare_python):
    Path("torch.py").touch()
    code = (
        "import importlib.util as u, sys; print(u.find_spec('kernlint'), u.find_spec('click'));"
        "print('kernlint_probe.capture' in sys.modules); import torch; print(type(torch.__loader__).__name__)"
    )
    outcome, text = output_of([bare_python, "-c", code])
    assert text.split() == ["None", "None", "False", "SourceFileLoader"]
    assert outcome.probed == 1


def test_the_users_sitecustomize_still_runs():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("answer = 42")
    code = "import sitecustomize, kernlint_probe; print(sitecustomize.answer)"
    assert output_of([sys.executable, "-c", code], env={"PYTHONPATH": "own"})[1] == "42\n"


@pytest.mark.parametrize("start", ["PYTHONPATH=lib", "export PYTHONPATH=lib:$PYTHONPATH;"])
def test_a_script_may_set_pythonpath(start):
    Path("lib").mkdir()
    Path("lib/torch.py").touch()
    Path("lib/sitecustomize.py").write_text("print('own')")
    outcome, text = output_of(["sh", "-c", f"{start} {sys.executable} -c 'import torch'"])
    assert (outcome.probed, text) == (1, "own\n")


def test_a_faulty_plug_in_does_not_break_the_program():
    Path("torch.py").touch()
    command = [sys.executable, "-c", "import torch; print('ran')"]
    outcome, text = output_of(command, plugins={"capture.command": {}})
    assert outcome.status == 0
    assert "probe fault in plug-in capture" in text and "ran" in text


def test_a_time_out_kills_the_whole_tree():
    began = time.monotonic()
    outcome = run_command(["sh", "-c", SCATTER], sandbox=None, timeout=0, on_poll=lambda: wait_for("ready"))
    assert outcome.timed_out and time.monotonic() - began < 200
    assert not any(map(is_running, scattered()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_kernlint_kills_the_whole_tree(number):
    code = (
        "import signal; from kernlint.runtime.child import run_command;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        f"run_command(['sh', '-c', {SCATTER!r}], sandbox=None)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as parent:
        wait_for("ready")
        parent.send_signal(number)
    assert parent.returncode != 0
    assert not any(map(is_running, scattered()))


def test_the_tree_does_not_outlive_a_kernlint_that_is_killed():
    call = f"run_command(['sh', '-c', {SCATTER!r}], sandbox=None)"
    code = f"from kernlint.runtime.child import run_command; {call}"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        wait_for("ready")
        parent.kill()
    wait_until(lambda: not any(map(is_running, scattered())))


def test_a_signal_while_the_command_is_starting_kills_it_too(monkeypatch):
    start = subprocess.Popen

    def start_slowly(command, **options):
        process = start(command, **options)
        if SCATTER in command:
            wait_for("ready")
            signal.raise_signal(signal.SIGTERM)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_slowly)
    with pytest.raises(SystemExit):
        run_command(["sh", "-c", SCATTER], sandbox=None)
    assert not any(map(is_running, scattered()))


def test_stopping_waits_for_the_slower_rank_and_runs_no_clean_up():
    Path("rank.py").write_text(
        "import atexit, sys, time\n"
        "from kernlint_probe.bootstrap import stop_program\n"
        "atexit.register(print, 'atexit')\n"
        "time.sleep(float(sys.argv[1]))\n"
        "print('reached')\n"
        "try:\n    stop_program()\nfinally:\n    print('finally')\n"
    )
    script = (
        f"trap 'echo trap' EXIT TERM; for s in 0 0.6; do {sys.executable} rank.py $s & done; wait; echo rest"
    )
    outcome, text = output_of(["sh", "-c", script], env={"LOCAL_WORLD_SIZE": "2"})
    assert (outcome.stopped, outcome.status, text) == (True, 0, "reached\nreached\n")


def test_a_probe_module_that_fails_gives_its_last_words(bare_python):
    with pytest.raises(KernlintError, match="has no torch: give --python"):
        run_probe("fake.tensors", python=bare_python)


def test_python_is_found_by_folder_and_its_link_is_kept(bare_python):
    assert find_python("bare") == bare_python
    with pytest.raises(KernlintError, match="no Python at nowhere"):
        find_python("nowhere")


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", 137)])
def test_streams_and_status_come_through(script, status):
    done = run_kernlint("capture", "-o", "run", "--", "sh", "-c", f"cat; echo err >&2; {script}", input="in")
    assert (done.returncode, done.stdout) == (status, "in")
    assert done.stderr.startswith("err\nkernlint: nothing was captured")


def test_ctrl_c_reaches_the_program_and_the_summary_is_still_given():
    code = "import signal, sys, time; signal.signal(2, lambda *_: sys.exit(5)); "
    code += "open('ready', 'w'); time.sleep(99)"
    with subprocess.Popen(
        [sys.executable, "-m", "kernlint", "capture", "-o", "run", "--", sys.executable, "-c", code],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        wait_for("ready")
        time.sleep(0.2)
        os.killpg(parent.pid, signal.SIGINT)
        assert "kernlint: nothing was captured" in parent.stderr.read()
    assert parent.returncode == 5


def test_python_option_selects_the_commands_python(bare_python):
    code = "import sys; print(sys.prefix)"
    done = run_kernlint("capture", "-o", "run", "--python", bare_python, "--", "python", "-c", code)
    assert done.stdout.strip() == os.path.abspath("bare")
