import json

import pytest
from click.testing import CliRunner

from kernlint.cli import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder: the top of an empty repository."""
    folder = tmp_path / "project"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def kernlint():
    def run(*args):
        return CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)

    return run


@pytest.fixture
def as_json(kernlint):
    return lambda *args: json.loads(kernlint(*args, "--format", "json").stdout)
