import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from kernlint.capturing import programs as capture
from kernlint.errors import KernlintError
from kernlint.project import targets
from kernlint.runtime import dependencies
from tests.project.support import HEALTHY, SPILLS, rules_of, save, write
from tests.support import dump_text


def test_check_says_what_to_write_when_there_is_nothing_to_check(kernlint):
    result = kernlint("check")
    assert (result.exit_code, "[tool.kernlint]" in result.stderr) == (2, True)


def test_an_entry_that_matches_nothing_is_not_a_pass(kernlint):
    write("kernlint.toml", 'dumps = ["logs/*.log"]')
    result = kernlint("check")
    assert (result.exit_code, "no file matches" in result.stderr) == (2, True)


def test_each_dump_is_a_program_of_its_own(as_json, monkeypatch):
    write("kernlint.toml", 'dumps = ["logs/**/*.log"]')
    alone = as_json("analyze", save(HEALTHY, "logs/a.log"))
    save(SPILLS, "logs/deep/b.log")
    monkeypatch.chdir("logs")
    report = as_json("check")
    assert [graph["id"] for graph in report["graphs"]] == ["g1", "g2", "g3", "g4"]
    assert report["steps"][0] == alone["steps"][0]
    assert rules_of(report) == ["mix-order-overfusion"]
    assert (report["findings"][0]["graph"], report["findings"][0]["location"]["path"]) == ("g4", "deep/b.log")


def test_the_projects_baseline_is_written_and_then_used(kernlint):
    write("kernlint.toml", 'dumps = ["*.log"]')
    save(SPILLS)
    assert [kernlint("check", *flags).exit_code for flags in ([], ["--write-baseline"], [])] == [1, 0, 0]
    save(SPILLS, "second.log")
    assert kernlint("check").exit_code == 1


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ('peak-memory = "6 GiB"', "the budget is 6 GiB"),
        ("launches = 3", "a step makes 4 launches; the budget is 3"),
        ('peak-memory = "7 GiB"\nlaunches = 4', None),
    ],
)
def test_a_budget_holds_whatever_the_baseline_and_the_selection(kernlint, budget, message):
    write("kernlint.toml", f'dumps = ["{save(HEALTHY)}"]\nselect = ["register-spill"]\n[budgets]\n{budget}')
    kernlint("check", "--write-baseline")
    result = kernlint("check")
    assert result.exit_code == bool(message)
    assert (message or "no findings") in result.stdout


@pytest.fixture
def captures(monkeypatch):
    """The cards captured for. The stand-in takes model.py to name a fixture, and to import layers.py."""
    cards = []

    def capture_without_gpu(target, card, folder, python, cwd, **options):
        cards.append(card.name)
        name = Path(cwd, "model.py").read_text()
        if name == "broken":
            raise KernlintError("model.py:1 failed")
        save(name, Path(folder, "graphs.log"))
        files = dependencies.dependencies_of(
            [f"r{Path(cwd, name)}" for name in ("model.py", "layers.py")], [], []
        )
        return capture.Captured(Path(folder), 2, (), None, None, (), (), files)

    monkeypatch.setattr(capture, "capture_without_gpu", capture_without_gpu)
    monkeypatch.setattr(dependencies, "_FILE_CLOCK_SLACK_NS", 0)
    write("kernlint.toml", f'targets = ["model.py:build"]\ngpu = "h100"\npython = "{sys.executable}"')
    write("model.py", HEALTHY)
    write("layers.py", "width = 1")
    return cards


def test_a_target_is_captured_again_only_when_what_it_imported_changes(kernlint, captures):
    kernlint("check")
    write("notes.py", "unrelated")
    write("layers.py", "width = 1")
    assert (kernlint("check").exit_code, len(captures)) == (0, 1)

    before = os.stat("layers.py")
    time.sleep(0.02)  # for the file system's clock
    write("layers.py", "width = 2")
    os.utime("layers.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "layers.py has changed" in kernlint("check").stderr

    write("model.py", SPILLS)
    assert (kernlint("check").exit_code, len(captures)) == (1, 3)


def test_another_card_environment_or_a_lost_capture_captures_again(kernlint, captures, monkeypatch):
    kernlint("check")
    kernlint("check", "--gpu", "a100")
    kernlint("check", "--no-cache")
    monkeypatch.setenv("TORCHINDUCTOR_MIX_ORDER_REDUCTION", "0")
    kernlint("check")
    shutil.rmtree(Path(os.environ["KERNLINT_CACHE_DIR"], "captures"))
    assert kernlint("check").exit_code == 0
    assert captures == ["h100", "a100", "h100", "h100", "h100"]


def test_a_failed_capture_is_never_answered_from_an_earlier_one(kernlint, captures):
    kernlint("check")
    write("model.py", "broken")
    assert [kernlint("check").exit_code for _ in range(2)] == [2, 2]


def test_a_file_saved_during_a_capture_is_not_taken_as_captured(kernlint, captures, monkeypatch):
    plain = capture.capture_without_gpu

    def interrupted(*args, **options):
        result = plain(*args, **options)
        time.sleep(0.02)
        write("model.py", SPILLS)
        return result

    monkeypatch.setattr(capture, "capture_without_gpu", interrupted)
    assert [kernlint("check").exit_code for _ in range(2)] == [0, 1]


def test_the_projects_own_environment_is_found(project, monkeypatch):
    monkeypatch.setattr(targets, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(project))
    with pytest.raises(KernlintError, match="no Python with torch"):
        targets.project_python(None, project)
    write(".venv/bin/python", "")
    write(".venv/lib/python3.12/site-packages/torch/__init__.py", "")
    assert targets.project_python(None, project) == str(project / ".venv/bin/python")


def test_a_budget_that_cannot_be_checked_says_so(kernlint):
    write("kernlint.toml", 'dumps = ["cut.log"]\nbudgets.peak-memory = "80 GiB"')
    write("cut.log", dump_text(HEALTHY).rpartition("def call(")[0])
    done = kernlint("check", "--notes")
    assert (done.exit_code, "could not be checked in full" in done.stdout) == (2, True)
