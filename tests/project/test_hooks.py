import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kernlint.cli.hook import main as hook
from tests.project.support import HEALTHY, SPILLS, save, write
from tests.support import ROOT, torch_python

MODEL = """
import torch

from head import predict


def build():
    weight = torch.randn(512, 65536, device="cuda", dtype=torch.bfloat16)
    hidden = torch.randn(8192, 512, device="cuda", dtype=torch.bfloat16)
    compiled = torch.compile(predict)
    return lambda: compiled(hidden, weight)
"""
HEAD = """
def predict(hidden, weight):
    logits = {}
    return logits.topk(5).indices
"""


def test_ordinary_files_pass_without_loading_the_analysis():
    files = [write("train.py", "import torch._inductor"), write("notes.txt", "hello")]
    script = (
        "import sys; from kernlint.cli.hook import main; main(standalone_mode=False);"
        "print([name for name in ('kernlint.engine', 'kernlint.model', 'libcst') if name in sys.modules])"
    )
    result = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_a_log_that_only_mentions_inductor_passes_quietly():
    result = CliRunner().invoke(hook, [write("build.log", "torch._inductor is slow today")])
    assert (result.exit_code, result.output) == (0, "")


def test_a_dump_with_nothing_readable_is_not_passed_quietly():
    text = "triton_poi_fused_0 = async_compile.triton('triton_poi_fused_0', '''\ndef (:\n''')\n"
    result = CliRunner().invoke(hook, [write("output_code.py", text)])
    assert "skipped: output_code.py" in result.output


def test_the_hook_uses_the_projects_baseline(kernlint):
    files = [save(SPILLS), save(HEALTHY, "healthy.log")]
    assert CliRunner().invoke(hook, files).exit_code == 1
    kernlint("analyze", *files, "--write-baseline", "kernlint-baseline.json")
    assert CliRunner().invoke(hook, files).exit_code == 0


def git(*args, cwd=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *args], cwd=cwd, capture_output=True, text=True)


def commit(cwd=None):
    git("add", "-A", cwd=cwd)
    return git("commit", "-m", "change", cwd=cwd)


@pytest.fixture(scope="module")
def hook_repository(tmp_path_factory):
    """A repository of the package as it stands, and its revision."""
    folder = tmp_path_factory.mktemp("hooks") / "kernlint"
    for name in ("kernlint", "rules"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, folder)
    git("init", cwd=folder)
    commit(folder)
    return folder, git("rev-parse", "HEAD", cwd=folder).stdout.strip()


@pytest.fixture
def install(hook_repository, monkeypatch):
    """Make the current folder a repository whose commits the real pre-commit checks with one hook."""
    folder, revision = hook_repository
    monkeypatch.setenv("PRE_COMMIT_HOME", str(folder.parent / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)

    def install_hook(name):
        write(
            ".pre-commit-config.yaml",
            f"repos:\n- repo: {folder}\n  rev: '{revision}'\n  hooks:\n  - id: {name}\n",
        )
        git("init")
        subprocess.run([sys.executable, "-m", "pre_commit", "install"], check=True, capture_output=True)

    return install_hook


@pytest.mark.torch  # for the time that pre-commit takes to build the hook's environment
def test_pre_commit_refuses_a_dump_with_a_finding(install):
    install("kernlint")
    write("train.py", "import torch\n")
    save(HEALTHY)
    passed = commit()
    assert passed.returncode == 0, passed.stderr
    save(SPILLS)
    refused = commit()
    assert refused.returncode == 1
    assert "warning[mix-order-overfusion]" in refused.stderr
    assert "--> train.log:249" in refused.stderr


@pytest.mark.torch
def test_pre_commit_refuses_a_model_that_materializes_fp32(install):
    install("kernlint-check")
    write("kernlint.toml", f'targets = ["model.py:build"]\ngpu = "h100"\npython = "{torch_python()}"')
    write(".gitignore", "__pycache__")
    write("model.py", MODEL)
    write("head.py", HEAD.format("(hidden @ weight).float()"))
    refused = commit()
    assert refused.returncode == 1
    assert "warning[materialized-fp32]" in refused.stderr
    assert "--> head.py:3  logits = (hidden @ weight).float()" in refused.stderr

    write("head.py", HEAD.format("hidden @ weight"))
    passed = commit()
    assert passed.returncode == 0, passed.stderr
    again = subprocess.run(
        [sys.executable, "-m", "pre_commit", "run", "--verbose"], capture_output=True, text=True
    )
    assert "Passed" in again.stdout
    assert "capturing" not in again.stdout
