"""What a release stored still opens, and what was written against it still runs. See fixtures/released."""

import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from kernlint.cli import main
from kernlint.engine.findings import run_rules
from kernlint.project.config import load_config
from tests.pinned import surface
from tests.support import ROOT, analyzed, dump

V1 = ROOT / "fixtures" / "released" / "v1"
INTERFACE = json.loads((V1 / "interface.json").read_text())
TALL = "tall_rmsnorm_8192"


def run(*args):
    return CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)


def as_json(*args):
    return json.loads(run(*args, "--no-config", "--format", "json").stdout)


def stored(name):
    return json.loads((V1 / name).read_text())


def fields(value, path=""):
    """Every path of keys with the type of its value, where that is not null."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")}
    if isinstance(value, dict):
        inner = (fields(item, f"{path}.{key}") for key, item in value.items() if key != "data")
        return {(f"{path}.{key}", "key") for key in value}.union(*inner)
    return set() if value is None else {(path, "float" if type(value) is int else type(value).__name__)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "project"))
    subprocess.run(["tar", "xf", "capture.tar.xz"], check=True)


def test_the_configuration():
    config = load_config(str(V1 / "kernlint.toml"))
    assert [(each.name, each.gpu, each.world_size, each.budgets) for each in config.targets] == [
        ("model.py:build", None, 8, {}),
        ("model.py:build", "l4", 4, {"peak-memory": 20 << 30}),
    ]
    assert (config.dumps, config.gpu, config.torch, config.compile) == (("capture",), "h100", "2.11", False)
    assert (config.fail_on, config.baseline) == ("error", "baseline.json")
    assert config.python == str(V1 / ".venv/bin/python")
    assert config.select == ("mix-order-overfusion", "materialized-fp32", "tiny-kernels")
    assert config.ignored_rules == ("tiny-kernels",)
    assert [(each.rule, each.kernel, each.path) for each in config.ignored_places] == [
        ("register-spill", "*flex_attention*", None),
        (None, None, "vendor/*"),
    ]
    assert config.options == {"mix-order-overfusion": {"max-loads": 10}}
    assert config.budgets == {"peak-memory": 40 << 30, "launches": 500}


def test_the_capture_folder(project):
    def facts(report):
        keys = ("compile_id", "phase", "torch", "gpu", "calls_per_step", "peak_bytes")
        return [
            ([graph[key] for key in keys], graph["compile_site"]["line"])
            + tuple((kernel["name"], kernel["user_line"]["line"]) for kernel in graph["kernels"])
            for graph in report["graphs"]
        ]

    then, now = stored("analyze.json"), as_json("analyze", "capture")
    assert facts(now) == facts(then)
    assert now["skipped"] == []
    assert now["findings"][0]["fingerprint"] == then["findings"][0]["fingerprint"]
    assert now["findings"][0]["user_line"]["line"] == 14


def test_the_json_of_analyze_keeps_every_field(project):
    now = as_json("analyze", "capture")
    assert now["schema_version"] == 1
    assert fields(stored("analyze.json")) - fields(now) == set()


def test_the_json_of_diff_keeps_every_field():
    now = as_json("diff", dump(f"{TALL}.split_32"), dump(TALL))
    assert now["schema_version"] == 1
    assert fields(stored("diff.json")) - fields(now) == set()


def test_the_baseline_of_the_capture(project):
    done = run("analyze", "capture", "--no-config", "--baseline", "baseline.json")
    assert (done.exit_code, "1 finding in the baseline" in done.stdout) == (0, True)


@pytest.mark.parametrize("baseline", sorted((V1 / "baselines").iterdir()), ids=lambda path: path.stem)
def test_a_baseline_accepts_the_findings_that_it_held(baseline):
    held = {entry["fingerprint"] for entry in stored(baseline)["findings"]}
    report = as_json("analyze", dump(baseline.stem), "--baseline", baseline)
    assert [finding["message"] for finding in report["findings"] if finding["fingerprint"] in held] == []
    warned = {entry["rule"] for entry in stored(baseline)["findings"] if entry["severity"] != "note"}
    assert [finding["message"] for finding in report["findings"] if finding["rule"] in warned] == []


def test_the_fix_file():
    then = stored("fix.json")
    now = json.loads(run("fix", "--from", V1 / "fix.json", "--style", "json").stdout)
    assert then["options"] and then["launch_configs"]
    assert {key: now[key] for key in then} == then | {"version": 3}


def test_the_verify_result():
    then = stored("verify.json")
    (best,) = (variant["change"] for variant in then["variants"] if variant["id"] == then["best"])
    now = json.loads(run("fix", "--from", V1 / "verify.json", "--style", "json").stdout)
    assert now["options"] == best["options"]
    assert now["launch_configs"] == (best["fix"] or {}).get("launch_configs", {})
    assert now["options"] or now["launch_configs"]


def test_every_flag_rule_and_option_remains():
    for then, now in ((INTERFACE["flags"], surface.flags()), (INTERFACE["rules"], surface.rules())):
        assert {name: set(then[name]) - set(now[name]) for name in then} == dict.fromkeys(then, set())


def test_a_third_party_rule(monkeypatch):
    monkeypatch.syspath_prepend(V1)
    import house_rules

    findings, failures, _ = run_rules(analyzed("ce_scaled").program, [(house_rules.check, {"most": 3})])
    assert ({finding.rule for finding in findings}, failures) == ({"many-launches"}, [])
