"""Writing over a user's file, and the stored output of `analyze`."""

import os

import pytest

from kernlint.errors import KernlintError
from kernlint.files import write_atomically
from tests.support import dump, run_kernlint


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_links_see_the_new_content(file, link):
    link(file, file.with_name("other"))
    write_atomically(file.with_name("other"), "new")
    assert [path.read_text() for path in file.parent.iterdir()] == ["new", "new"]


def test_the_owner_and_the_mode_are_kept(file):
    file.chmod(0o751)
    os.chown(file, *((1234, 4321) if os.geteuid() == 0 else (-1, os.getgid())))
    os.utime(file, (0, 0))
    before = file.stat()
    write_atomically(file, "new")
    after = file.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)
    assert after.st_mtime > before.st_mtime


def test_a_read_only_file_is_left_alone(file):
    file.chmod(0o444)
    with pytest.raises(KernlintError, match="it is read-only"):
        write_atomically(file, "new")
    assert file.read_text() == "old"


RULE = """
from kernlint.rule import Finding, rule

@rule("house", needs_material_cost=False)
def check(analysis, options):
    import house_words
    yield Finding("house", "warning", "high", "estimated", house_words.MESSAGE, "", (analysis.at(),))
"""


def test_a_stored_output_is_dropped_when_a_module_that_a_rule_imports_has_changed(tmp_path):
    (tmp_path / "house_rules.py").write_text(RULE)
    (tmp_path / "house-1.dist-info").mkdir()
    (tmp_path / "house-1.dist-info/METADATA").write_text("Name: house\nVersion: 1\n")
    (tmp_path / "house-1.dist-info/entry_points.txt").write_text("[kernlint.rules]\nhouse = house_rules\n")
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    for message in ("first", "and second"):
        (tmp_path / "house_words.py").write_text(f"MESSAGE = {message!r}")
        done = run_kernlint("analyze", dump("tall_rmsnorm_8192"), "--select", "house", env=environment)
        assert f"warning[house]: {message}" in done.stdout
