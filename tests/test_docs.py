"""The docs stay true: their commands run, their links lead somewhere, and what is generated is current."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from kernlint.analysis.registers.fitted import FITTED
from kernlint.cli import main
from tests.support import ROOT, dump, run_kernlint, trace

README, GUIDE = ROOT / "README.md", ROOT / "CONTRIBUTING.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL, GUIDE, ROOT / "CHANGELOG.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page, language):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.strip() and not line.startswith("#")]


def leads_somewhere(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    prose = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def flags_of(name):
    command = main.get_command(click.Context(main), name)
    assert command is not None, name
    return {flag for parameter in command.params for flag in parameter.opts}


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_that_need_no_torch_run_and_print_what_is_shown(page, scratch):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for command in commands(page, "sh"):
        done = subprocess.run(
            ["bash", "-c", command], cwd=scratch, env=environment, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), f"{command}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        printed += done.stdout
    assert [
        line for block in blocks(page, "text") for line in block.splitlines() if line not in printed
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_other_commands_use_flags_that_exist(page):
    for line in commands(page, "bash"):
        if match := re.search(r"(?:^|[ /])kernlint ([a-z]+)(.*?)(?: -- | [|>&#]|$)", line):
            used = {word.partition("=")[0] for word in shlex.split(match[2]) if re.match(r"--?\w", word)}
            assert used <= flags_of(match[1]), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_in_the_prose_exist(page):
    flags = {"--help"}.union(*map(flags_of, main.list_commands(click.Context(main))))
    named = re.findall(r"`(?:kernlint )?(?:analyze |capture |fix |verify )?(--[a-z-]+)", page.read_text())
    assert set(named) - flags == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text())
    broken = [(to, at) for to, at in links if not leads_somewhere(page.parent / to if to else page, at)]
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    # A rule's docstring becomes a part of docs/rules.md, so its links start in docs/.
    mention = re.compile(r"(?:\bdocs/|\]\()([\w-]+\.md)(?:#([\w-]+))?")
    missing = [
        f"{path.relative_to(ROOT)}: {name}"
        for folder in ("kernlint", "rules", "scripts", "benchmarks", "fixtures")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".md", ".html", ".js", ".c", ".h")
        for name, anchor in mention.findall(path.read_text())
        if not leads_somewhere(ROOT / "docs" / name, anchor)
    ]
    assert missing == []


def test_the_paths_that_the_guide_names_exist():
    paths = re.findall(r"`((?:kernlint|rules|scripts|benchmarks|fixtures|tests)/[\w./]*)", GUIDE.read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page_and_shows_real_output():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in README.read_text()] == []
    output = run_kernlint("analyze", "fixtures/fleet/vae_serve.log.xz", "--gpu", "h100", cwd=ROOT).stdout
    assert [line for line in blocks(README, "text")[0].splitlines() if line not in output] == []


def test_the_rules_page_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "rules_page.py"], text=True)
    assert generated == (ROOT / "docs" / "rules.md").read_text(), (
        "python scripts/rules_page.py > docs/rules.md"
    )


def test_the_guide_has_the_fitted_register_weights():
    rows = re.findall(r"^\| `(\w+)` \|[^|]+\|([ \d.]+)\|([ \d.]+)\|$", GUIDE.read_text(), re.M)
    for column, constants in enumerate(FITTED, 1):
        assert {row[0]: float(row[column]) for row in rows if row[column].strip()} == constants.weights


def test_the_python_example_runs(scratch):
    (example,) = (code for code in blocks(ROOT / "docs" / "analyze.md", "python") if "kernlint" in code)
    output = subprocess.check_output([sys.executable, "-c", example], cwd=scratch, text=True)
    assert output.startswith("materialized-fp32 fixtures/dumps/ce_scaled.log.xz:777")
    assert output.endswith("True\n")


def test_the_fix_file_example_is_valid(scratch):
    (example,) = blocks(ROOT / "docs" / "fix-and-verify.md", "json")
    (scratch / "fix.json").write_text(example)
    printed = run_kernlint("fix", "--from", "fix.json", cwd=scratch).stdout
    assert all(part in printed for part in ("realize_reads_threshold", "_unsafe_index", "dc1a8fa7507e85c1"))


def test_every_json_field_is_described():
    def fields(value):
        if isinstance(value, list):
            return {field for item in value for field in fields(item)}
        if not isinstance(value, dict):
            return set()
        open_ended = ("data", "blocks", "options", "example_sizes")
        return set(value).union(*(fields(item) for key, item in value.items() if key not in open_ended))

    name = "tall_rmsnorm_8192"
    report = json.loads(
        run_kernlint("analyze", dump(name), "--profile", trace(name), "--format", "json").stdout
    )
    described = set(re.findall(r'[`"](\w+)[`"]', (ROOT / "docs" / "json.md").read_text()))
    assert fields(report) - described == set()
