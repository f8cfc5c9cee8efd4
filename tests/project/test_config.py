import re

import pytest

from kernlint.project.config import load_config
from tests.project.support import HEALTHY, SPILLS, rules_of, save, write
from tests.support import ROOT


def test_settings_come_from_the_nearest_file_that_has_them(project, monkeypatch):
    write("pyproject.toml", '[tool.kernlint]\ngpu = "A100"\npython = ".venv/bin/python"')
    write("package/pyproject.toml", '[project]\ndependencies = ["kernlint"]')
    monkeypatch.chdir("package")
    config = load_config()
    assert (config.root, config.gpu, config.python) == (project, "a100", str(project / ".venv/bin/python"))
    write(project / "kernlint.toml", 'gpu = "l4"')
    assert load_config().gpu == "l4"


def test_the_search_stops_at_the_top_of_the_repository():
    write("../kernlint.toml", 'gpu = "l4"')
    assert load_config().file is None


def test_another_tools_broken_pyproject_is_not_an_error():
    write("pyproject.toml", "[[[")
    assert load_config().file is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tragets = ["a.py:f"]', "unknown key 'tool.kernlint.tragets' (did you mean 'targets'?)"),
        ('fail_on = "note"', "did you mean 'fail-on'?"),
        ("budgets = {peak-memroy = 1}", "did you mean 'peak-memory'?"),
        ('ignore = [{kernal = "x"}]', "did you mean 'kernel'?"),
        ('ignore = ["register-spil"]', "did you mean 'register-spill'?"),
        ('ignore = [{reason = "all"}]', "rule must be given"),
        ('select = ["register-spil"]', "select: there is no rule"),
        ("rules.mix-order-overfusion.max-load = 3", "did you mean 'max-loads'?"),
        ('rules.mix-order-overfusion.max-loads = "3"', "must be a number"),
        ("rules.mix-order-overfusion = 3", "must be a table"),
        ('gpu = "h10"', "gpu: unknown GPU"),
        ("torch = 2.10", "torch must be a string"),
        ('torch = "new"', "torch must be a release"),
        ('targets = "a.py:f"', "targets must be a list"),
        ('targets = ["a.py"]', "must be FILE.py:FUNCTION"),
        ("dumps = [1]", "a list of strings"),
        ('budgets.peak-memory = "lots"', 'a size such as "40 GiB"'),
        ('python = "a\\u0000b"', "python must be a string in quotes, not 'a\\x00b'"),
        ('compile = "yes"', "tool.kernlint.compile must be true or false, not 'yes'"),
        ("budgets.launches = 0", "a whole number above 0, not 0"),
        ("budgets.launches = true", "a whole number"),
        ('fail-on = "always"', "one of note, warning, error, never"),
        ("version = 2\nfuture = 1", "needs a newer kernlint"),
        ("gpu = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_file(kernlint, text, message):
    write("pyproject.toml", f"[tool.kernlint]\n{text}")
    result = kernlint("check")
    assert result.exit_code == 2
    assert "pyproject.toml" in result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(("text", "size"), [('"1.5 GiB"', 3 << 29), ('"2GB"', 2 * 10**9), ("4096", 4096)])
def test_sizes_take_units(text, size):
    write("kernlint.toml", f"budgets.peak-memory = {text}")
    assert load_config().budgets == {"peak-memory": size}


@pytest.mark.parametrize(
    ("ignore", "reported"),
    [
        ('"mix-order-overfusion"', False),
        ('{rule = "mix-order-overfusion", kernel = "*rms_norm_backward_*", reason = "known"}', False),
        ('{path = "./logs/*"}', False),
        ('{rule = "mix-order-overfusion", kernel = "triton_poi_*"}', True),
        ('{rule = "register-spill", kernel = "*"}', True),
    ],
)
def test_findings_are_ignored_by_rule_kernel_and_path(as_json, ignore, reported):
    write("kernlint.toml", f"ignore = [{ignore}]")
    assert ("mix-order-overfusion" in rules_of(as_json("analyze", save(SPILLS, "logs/a.log")))) == reported


def test_flags_win_over_the_configuration(kernlint):
    write("kernlint.toml", 'fail-on = "error"')
    log = save(SPILLS)
    assert kernlint("analyze", log).exit_code == 0
    assert kernlint("analyze", log, "--fail-on", "warning").exit_code == 1
    assert kernlint("analyze", log, "--no-config").exit_code == 1
    write("kernlint.toml", 'ignore = ["mix-order-overfusion"]')
    assert kernlint("analyze", log, "--select", "mix-order-overfusion").exit_code == 1


def test_a_rules_option_is_set_from_the_configuration(kernlint):
    write("kernlint.toml", "[rules.mix-order-overfusion]\nmax-loads = 3")
    log = save(HEALTHY)
    assert "4 loads in its RSPLIT loop; max-loads is 3" in kernlint("analyze", log).stdout
    assert kernlint("analyze", log, "--option", "mix-order-overfusion.max-loads=4").exit_code == 0


@pytest.mark.parametrize("page", ["ci.md"])
def test_the_manuals_examples_are_valid(page):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        config = load_config(write("pyproject.toml", example))
        assert config.targets or config.cards


@pytest.mark.parametrize(
    ("name", "rule"), [("decoder_recurrent", "partial-reduction"), ("hf_llama", "broadcast-recompute")]
)
def test_an_ignored_kernel_counts_in_no_cost(as_json, name, rule):
    def keeping(*kernels):
        ignored = {place["kernel"] for place in whole["occurrences"]} - set(kernels)
        write("kernlint.toml", "ignore = [" + ", ".join(f'{{ kernel = "{each}" }}' for each in ignored) + "]")
        report = as_json("analyze", log, "--select", rule)
        (finding,) = (each for each in report["findings"] if each["fingerprint"] == whole["fingerprint"])
        assert finding["kernel"] in kernels
        return finding["cost"]["time_us"]

    log = save(name)
    whole = max(as_json("analyze", log, "--select", rule)["findings"], key=lambda f: len(f["occurrences"]))
    first, *others = (place["kernel"] for place in whole["occurrences"] if place["graph"] == whole["graph"])
    assert keeping(first) + keeping(*others) == pytest.approx(whole["cost"]["time_us"], 0.01)


def test_a_described_card_gives_its_own_times(as_json, kernlint):
    def first_graph(*flags):
        return as_json("analyze", log, *flags)["graphs"][0]

    log = save(HEALTHY)
    write("kernlint.toml", 'gpu = "slow"\n[cards.slow]\nlike = "h100"\ngb-per-s = 335')
    slow, listed = first_graph(), first_graph("--gpu", "h100")
    assert slow["gpu"] == "slow"
    assert slow["kernels"][0]["floor_us"] == pytest.approx(10 * listed["kernels"][0]["floor_us"], 0.01)
    assert as_json("kernels", log)["graphs"][0] == slow
    assert as_json("kernels", log, "--no-config")["graphs"][0]["gpu"] != "slow"
    write("kernlint.toml", "[cards.slow]\nsms = 4")
    done = kernlint("analyze", log)
    assert (done.exit_code, "needs compute-capability" in done.stderr) == (2, True)
