import json
import os
import signal
import subprocess
import sys

import pytest

from kernlint import __version__
from tests.support import dump, dump_text, run_kernlint

TALL = dump("tall_rmsnorm_8192")
COMMAND = [sys.executable, "-m", "kernlint"]


def test_a_finding_points_at_the_users_line_and_exits_1():
    done = run_kernlint("analyze", TALL)
    assert done.returncode == 1
    assert "warning[mix-order-overfusion]" in done.stdout
    assert f"{TALL}:249  triton_per_fused" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    "flags",
    [
        ("--fail-on", "error"),
        ("--fail-on", "never"),
        ("--ignore", "mix-order-overfusion"),
        ("--select", "host-sync,recompile"),
    ],
    ids=" ".join,
)
def test_flags_that_make_it_pass(flags):
    assert run_kernlint("analyze", TALL, *flags).returncode == 0


def test_json_from_standard_input_has_the_documented_fields_and_never_varies():
    runs = [
        run_kernlint(
            "analyze",
            "-",
            "--format",
            "json",
            "--no-cache",
            input=dump_text("tall_rmsnorm_8192"),
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in ("1", "2")
    ]
    assert runs[0].stdout == runs[1].stdout
    report = json.loads(runs[0].stdout)
    assert (report["schema_version"], report["skipped"]) == (1, [])
    backward = report["graphs"][1]
    assert (backward["id"], backward["compile_id"], backward["phase"]) == ("g2", "0/0", "backward")
    kernel = backward["kernels"][0]
    assert (kernel["kind"], kernel["launches"], kernel["loads"], kernel["rsplit_loop_loads"]) == (
        "mix_order",
        1,
        4,
        4,
    )
    assert backward["kernels"][1]["rsplit_loop_loads"] is None
    (config,) = kernel["configs"]
    assert (config["blocks"]["XBLOCK"], config["num_warps"], config["threads"]) == (4, 8, 256)
    assert (config["register_budget"], config["spills"], config["evidence"]) == (255, True, "estimated")
    assert set(config["register_demand"]) == {"low", "value", "high"}
    finding = report["findings"][0]
    assert (finding["graph"], finding["kernel"], finding["buffer"]) == ("g2", kernel["name"], None)
    assert finding["location"] == finding["occurrences"][0]["location"] == {"path": "<stdin>", "line": 249}
    assert {remedy["kind"] for remedy in finding["remedies"]} == {"launch_config", "option"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (b"step 1 loss 2.3\n", "no generated code"),
        (None, "no such file"),
    ],
    ids=["empty", "binary", "plain log", "missing"],
)
def test_input_without_code_exits_2_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "train.log"
    if content is not None:
        path.write_bytes(content)
    done = run_kernlint("analyze", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "TORCH_LOGS=output_code" in done.stderr
    assert "Traceback" not in done.stderr
    assert run_kernlint("analyze", path, "--allow-empty").returncode == (2 if content is None else 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--select", "materialised-fp32"), "did you mean 'materialized-fp32'"),
        (("--gpu", "h1000x"), "h100"),
        (("--torch", "new"), "2.11"),
        (("--option", "mix-order-overfusion.max-load=3"), "did you mean 'max-loads'"),
        (("--option", "max-loads"), "RULE.OPTION=NUMBER"),
        (("-o", "/nonexistent/report.txt"), "cannot write"),
    ],
)
def test_wrong_usage_exits_2(flags, message):
    done = run_kernlint("analyze", TALL, *flags)
    assert done.returncode == 2
    assert message in done.stderr


def test_notes_are_folded_away_until_asked_for():
    assert "1 note not shown (fp32-matmul)" in run_kernlint("analyze", dump("tf32")).stdout
    assert "note[fp32-matmul]" in run_kernlint("analyze", dump("tf32"), "--notes").stdout


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    path = tmp_path / "a\x1b]0;title\x07.log"
    path.write_text(
        dump_text("tall_rmsnorm_8192").replace("aten._fused_rms_norm]", "aten.\x9b\x08\u202eevil]")
    )
    for args in (("analyze",), ("kernels",), ("kernels", "--show", "249")):
        output = run_kernlint(*args, path).stdout
        assert "title" in output
        assert not set(output) & set("\x1b\x07\x08\x9b\u202e")


def test_colour_follows_the_environment():
    def coloured(**variables):
        return (
            "\x1b[" in run_kernlint("analyze", TALL, env={**os.environ, "NO_COLOR": "", **variables}).stdout
        )

    assert coloured(FORCE_COLOR="1")
    assert not coloured(FORCE_COLOR="1", NO_COLOR="1")


def test_kernels_lists_and_annotates():
    table = run_kernlint("kernels", TALL)
    assert table.returncode == 0
    assert [line.split()[1] for line in table.stdout.splitlines() if "triton_" in line] == [
        "reduction",
        "mix_order",
        "pointwise",
    ]
    shown = run_kernlint("kernels", TALL, "--show", "triton_per").stdout
    assert sum("*" in line[:14] and "tl.load" in line for line in shown.splitlines()) == 4
    assert "3 kernels match" in run_kernlint("kernels", TALL, "--show", "triton").stderr


def test_explain():
    assert "materialized-fp32" in run_kernlint("explain").stdout
    assert "`max-loads` (off by default)" in run_kernlint("explain", "mix-order-overfusion").stdout
    assert run_kernlint("explain", "nothing").returncode == 2


def test_version_and_completion():
    assert run_kernlint("--version").stdout == f"kernlint {__version__}\n"
    words = {"_KERNLINT_COMPLETE": "bash_complete", "COMP_WORDS": "kernlint explain mat", "COMP_CWORD": "2"}
    assert run_kernlint(env={**os.environ, **words}).stdout == "plain,materialized-fp32\n"


def test_a_closed_pipe_ends_quietly():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*COMMAND, "analyze", TALL], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert done.returncode == 141
    assert b"Error" not in done.stderr


def test_a_full_disk_is_a_clear_error_and_keeps_the_earlier_report(tmp_path):
    import resource

    report = tmp_path / "report.json"
    report.write_text("earlier")
    done = run_kernlint(
        *("analyze", TALL, "--format", "json", "-o", report),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, report.read_text(), len(list(tmp_path.iterdir()))) == (2, "earlier", 1)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "analyze", TALL], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "error: cannot write to standard output: No space left on device",
    )


def test_an_interrupt_ends_cleanly():
    with subprocess.Popen(
        [*COMMAND, "analyze", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        process.stdin.write(b"waiting\n" * 100_000)  # returns once kernlint is reading
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == 130
    assert b"Traceback" not in errors


def test_two_runs_at_once_share_a_cache_and_an_output_file(tmp_path):
    environment = {**os.environ, "KERNLINT_CACHE_DIR": str(tmp_path / "cache")}
    command = [*COMMAND, "analyze", TALL, "--format", "json", "-o", tmp_path / "out.json"]
    runs = [subprocess.Popen(command, env=environment) for _ in range(2)]
    assert [run.wait() for run in runs] == [1, 1]
    assert len(json.loads((tmp_path / "out.json").read_text())["graphs"]) == 2


def test_a_remembered_report_follows_the_input_the_flags_and_the_configuration(tmp_path):
    def analyze(*flags):
        done = run_kernlint(
            "analyze", "train.log", *flags, cwd=tmp_path, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
        )
        return done.returncode, "kernlint.engine.pipeline" in done.stderr, done.stdout

    log = tmp_path / "train.log"
    log.write_text(dump_text("tall_rmsnorm_8192"))
    first = analyze()
    assert first[:2] == (1, True)
    assert analyze() == (1, False, first[2])
    assert analyze("--fail-on", "error")[0] == 0
    written = log.stat()
    log.write_text(dump_text("tall_rmsnorm_8192").replace("'RSPLIT_SIZE': 128", "'RSPLIT_SIZE':  32"))
    os.utime(log, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert analyze()[0] == 0
    log.write_text(dump_text("tall_rmsnorm_8192"))
    (tmp_path / "kernlint.toml").write_text('fail-on = "error"')
    assert analyze()[0] == 0
