"""The sandbox for an ordinary user, in a container, and where there can be none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.support import build
from tests.support import run_kernlint

# Runs a command with some calls refused, and with no capabilities even if it is root.
LIMIT = """
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#define DENY(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
int main(int count, char **words) {
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_ABS, 0), DENIED BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    for (int capability = 0; capability < 64; capability++) prctl(PR_CAPBSET_DROP, capability);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ?: execv(words[1], words + 1);
}
"""
# What Docker's default profile refuses of the calls that sandboxes are made with.
DOCKER = "unshare setns mount umount2 pivot_root fsopen open_tree move_mount pidfd_getfd bpf io_uring_setup"
SCRIPT = "echo new > best.pt; mv out old; cat best.pt old/model.pt"


def capture(denied, *flags):
    build("limit", LIMIT, "-DDENIED=" + " ".join(f"DENY({name})" for name in denied.split()))
    Path("out").mkdir(exist_ok=True)
    Path("out/model.pt").write_text("weights\n")
    Path("best.pt").write_text("trained\n")
    command = ["./limit", sys.executable, "-m", "kernlint", "capture", "--steps", "3", *flags]
    return subprocess.run([*command, "--", "sh", "-c", SCRIPT], capture_output=True, text=True)


@pytest.mark.parametrize("denied", ["", DOCKER])
def test_it_needs_no_privilege_and_no_namespace(denied):
    done = capture(denied)
    assert (done.stdout, Path("best.pt").read_text(), os.listdir("out")) == (
        "new\nweights\n",
        "trained\n",
        ["model.pt"],
    )
    assert "were not written: best.pt, old/" in done.stderr and "left in place: out" in done.stderr


def test_a_compiler_that_fails_stops_the_run_and_is_quoted(tmp_path):
    Path("broken-cc").write_text("#!/bin/sh\necho 'no such header' >&2; exit 1\n")
    Path("broken-cc").chmod(0o755)
    env = {**os.environ, "CC": str(tmp_path / "broken-cc"), "KERNLINT_CACHE_DIR": str(tmp_path / "cache")}
    done = run_kernlint("capture", "--steps", 3, "--", "touch", "ran", env=env)
    assert done.returncode == 2 and "reads.c:\nno such header" in done.stderr
    assert not Path("ran").exists()


def test_where_nothing_can_be_enforced_nothing_runs_until_the_risk_is_accepted():
    done = capture(f"{DOCKER} seccomp")
    assert (done.returncode, done.stdout, Path("best.pt").read_text()) == (2, "", "trained\n")
    assert "--no-sandbox" in done.stderr
    assert capture(f"{DOCKER} seccomp", "--no-sandbox").stdout == "new\nweights\n"
    assert Path("best.pt").read_text() == "new\n"
