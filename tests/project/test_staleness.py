"""A run is used again only while nothing that it read has changed. The programs here need no torch."""

import os
import sys
from pathlib import Path

import pytest

from kernlint.runtime.child import run_command
from kernlint.runtime.sandbox.policy import DEFAULT_POLICY
from kernlint.runtime.sandbox.session import sandboxed
from tests.project.support import write

PROGRAM = """
import glob, os, runpy
open("../settings.toml").read()
open("data.bin", "rb").read(1)
runpy.run_path("plugins/model.py")
os.path.exists("local.toml"), glob.glob("shards/*"), os.environ.get("BATCH")
"""


@pytest.fixture
def recorded():
    for name in ("../settings.toml", "plugins/model.py", "shards/0", "notes.txt"):
        write(name, "a = 1")
    Path("data.bin").write_bytes(bytes(5 << 20))
    write("env.sh", "export WIDTH=${SCALE:-1}")
    command = ["sh", "-c", f". ./env.sh; {sys.executable} {write('train.py', PROGRAM)}"]
    with sandboxed(DEFAULT_POLICY, (), logs_reads=True) as sandbox:
        assert run_command(command, sandbox=sandbox).status == 0
        return sandbox.dependencies(command)


@pytest.mark.parametrize("name", ["../settings.toml", "data.bin", "plugins/model.py", "local.toml", "env.sh"])
def test_a_file_that_it_read_or_looked_for(recorded, name):
    with open(name, "ab") as file:
        file.write(b" ")
    assert Path(name).name in recorded.first_change()


def test_a_folder_that_it_listed(recorded):
    write("shards/1", "")
    assert "the files in shards" in recorded.first_change()


@pytest.mark.parametrize("name", ["BATCH", "SCALE", "TORCHINDUCTOR_FREEZING"])
def test_a_variable_that_python_the_shell_or_torch_reads(recorded, monkeypatch, name):
    monkeypatch.setenv(name, "2")
    assert name in recorded.first_change()


def test_nothing_else_counts(recorded, monkeypatch):
    monkeypatch.setenv("UNRELATED", "2")
    write("notes.txt", "changed")
    write("new.py", "")
    os.utime("train.py")
    assert recorded.first_change() is None
