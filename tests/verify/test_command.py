"""The command line, with real processes and no torch."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernlint.cli import main
from kernlint.experiment.verify.request import parse_command, parse_duration, parse_settings
from kernlint.experiment.verify.result import read_result

RESULT = Path(".kernlint-verify/result.json")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("watched").mkdir()


def program(behaviour):
    return [sys.executable, str(Path(__file__).with_name("program.py")), behaviour]


def arguments(*behaviours, baseline="fine", options=()):
    against = [word for name in behaviours for word in ("--against", shlex.join(program(name)))]
    return ["verify", "--rounds", "1", "--writable", "watched", *against, *options, "--", *program(baseline)]


def invoke(*words):
    return CliRunner().invoke(main, list(words), catch_exceptions=False)


def survivors():
    def alive(pid):
        state = subprocess.run(["ps", "-o", "state=", "-p", pid], capture_output=True, text=True).stdout
        return state.strip()[:1] not in ("", "Z")

    return [pid for pid in Path("watched/pids").read_text().split() if alive(pid)]


def test_failures_are_rows():
    done = invoke(*arguments("crash", "oom", "quit"))
    rows = read_result(RESULT).variants[1:]
    assert done.exit_code == 0
    assert [row.status for row in rows] == ["crashed", "out of memory", "ended early"]
    assert "RuntimeError: the \\x1b[31mkernel failed" in done.output
    assert "\x1b" not in done.output
    environments = [json.loads(Path(row.log).read_text().splitlines()[0]) for row in rows]
    assert {environment.pop("WANDB_MODE") for environment in environments} == {"disabled"}
    assert len({cache for environment in environments for cache in environment.values()}) == 9


def test_a_hang_is_a_row_and_leaves_nothing_running():
    invoke(*arguments("crash"))  # the baseline's run is made here, where no timeout hurries it
    invoke(*arguments("crash", "hang", options=["--resume", "--timeout", "2"]))
    assert read_result(RESULT).variants[2].status == "hung"
    assert not survivors()


def test_changed_results_exit_1():
    done = invoke(*arguments("wrong", options=["--format", "json", "-o", "out.json"]))
    assert done.exit_code == 1
    assert read_result("out.json") == read_result(RESULT)
    assert read_result(RESULT).variants[1].numerics.verdict == "different"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_is_done(number):
    Path("watched/hang").touch()
    words = arguments("hang-while-asked")
    process = subprocess.Popen(
        [sys.executable, "-m", "kernlint", *words],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("watched/pids").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(number)
    assert "Add --resume" in process.communicate()[0]
    assert (process.returncode, survivors(), read_result(RESULT).stopped) == (130, [], "interrupt")

    Path("watched/hang").unlink()
    resumed = invoke("verify", "--resume", *words[1:])
    assert "baseline: first run" not in resumed.output
    assert read_result(RESULT).variants[1].status == "measured"


@pytest.mark.parametrize("failing", [arguments(baseline="crash"), arguments(options=["--set", "nonsense"])])
def test_a_failure_leaves_no_earlier_result_for_fix_to_apply(failing):
    invoke(*arguments())
    earlier = RESULT.read_text()
    assert invoke(*failing).exit_code == invoke("fix", "--from", str(RESULT)).exit_code == 2
    assert RESULT.with_name("earlier-result.json").read_text() == earlier


def test_its_children_end_when_it_is_killed():
    process = subprocess.Popen([sys.executable, "-m", "kernlint", *arguments(baseline="hang")])
    while not Path("watched/pids").exists() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    deadline = time.monotonic() + 60
    while survivors() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not survivors()


@pytest.mark.parametrize("form", ["text", "json", "html"])
def test_a_saved_result_prints_as_it_did_when_it_was_made(form):
    invoke(*arguments("crash", options=["--format", form, "-o", "then"]))
    assert invoke("verify", "--from", str(RESULT), "--format", form).stdout == Path("then").read_text()
    assert invoke("verify", "--from", str(RESULT), "--format", form, "-o", str(RESULT)).exit_code == 2


def test_the_budget_ends_a_run_in_progress():
    done = invoke(*arguments(baseline="hang", options=["--budget", "0.5s"]))
    assert (done.exit_code, read_result(RESULT).stopped) == (0, "budget")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (arguments(baseline="no-gpu"), "needs a GPU"),
        (arguments(baseline="crash"), "the unchanged program crashed"),
        (arguments(baseline="quit"), "imported torch"),
        (["verify", "--", "no-such-program"], "cannot run no-such-program"),
        (["verify", "missing.py:build"], "there is no file missing.py"),
        (arguments(options=["--set", "size_asserts"]), "KEY=VALUE"),
        (arguments(options=["--set", "x={1}"]), "numbers, strings"),
        (arguments(options=["--against", "'open"]), "cannot read the command"),
        (arguments(options=["--set", "rewrite=flash"]), "no rewrite called flash"),
        (arguments(options=["--budget", "soon"]), "not a length of time"),
        (arguments(options=["--step", "a b"]), "names no step"),
        (arguments(options=["--max-remedies", "0"]), "nothing to try"),
        (arguments(options=["--max-memory", "lots"]), "a size such as"),
        (arguments(options=["--gpu", "h9000"]), "h9000"),
        (arguments(options=["--from", "result.json"]), "either a command"),
        (["verify", "--from", "missing.json"], "cannot read missing.json"),
        (arguments(options=["--resume"]), "nothing to resume"),
        (arguments(options=["-o", "missing/out.txt"]), "folder does not exist"),
    ],
)
def test_errors_exit_2(words, message):
    done = invoke(*words)
    assert done.exit_code == 2
    assert message in done.output


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("triton.mix_order_reduction=false", {"triton.mix_order_reduction": False}),
        ("torch._inductor.config.a=6, b=None", {"a": 6, "b": None}),
        ("backends=ATEN,TRITON,c=[1, 2]", {"backends": "ATEN,TRITON", "c": [1, 2]}),
        ("rewrite=loss@model.py:42, attention,a=1", {"rewrite": ["loss@model.py:42", "attention"], "a": 1}),
        ("rewrite=loss,rewrite=['scatter']", {"rewrite": ["loss", "scatter"]}),
    ],
)
def test_settings_are_read(text, settings):
    assert parse_settings(text) == settings


def test_commands_and_durations_are_read():
    assert parse_command("A=1 python 'my train.py'") == ("env", "A=1", "python", "my train.py")
    assert parse_command("cd old && python train.py") == ("sh", "-c", "cd old && python train.py")
    assert [parse_duration(text) for text in ("90", "2m", "1.5h")] == [90, 120, 5400]
