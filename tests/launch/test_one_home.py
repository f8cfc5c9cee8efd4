"""Only kernlint/inductor, and the probe, may know torch's releases."""

import ast
from pathlib import Path

import pytest

from kernlint.inductor.releases import NEWEST_KNOWN

ROOT = Path(__file__).parents[2]
HOMES = ("kernlint/inductor/", "kernlint/probe/")
RAW_TABLES = {"inductor_meta", "triton_meta"}


def is_version(node):
    """A pair that may well be a torch release. (2, 1) and (2, 2) are too common to tell."""
    match node:
        case ast.Tuple(elts=[ast.Constant(value=2), ast.Constant(value=int(minor))]):
            return 2 < minor < 2 * NEWEST_KNOWN[1]
    return False


def reads_raw_metadata(node):
    match node:
        case ast.Attribute(attr="options", value=ast.Name(id="kernel") | ast.Attribute(attr="kernel")):
            return True
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.Constant(value=str(name)):
            return name in RAW_TABLES
    return False


def offences(source):
    return [n.lineno for n in ast.walk(ast.parse(source)) if is_version(n) or reads_raw_metadata(n)]


@pytest.mark.parametrize(
    "source",
    ["release.oldest >= (2, 16)", "k.inductor_meta.get('x')", "t['triton_meta']", "group.kernel.options"],
)
def test_each_kind_of_offence_is_seen(source):
    assert offences(source) == [1]


def test_no_other_package_knows_a_release():
    files = (file for folder in ("kernlint", "rules") for file in (ROOT / folder).rglob("*.py"))
    names = (file.relative_to(ROOT).as_posix() for file in files)
    others = [name for name in names if not name.startswith(HOMES)]
    assert len(others) > 100
    assert [f"{name}:{line}" for name in others for line in offences((ROOT / name).read_text())] == []
