import json
import os
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from kernlint.cli import main
from kernlint.experiment.verify.result import to_json
from kernlint.model.verification import Numerics, StoredChange, VariantRow, Verification
from kernlint.probe.changes.change import Change
from tests.remedy.mock_torch import run_script
from tests.support import dump

SPLIT = {"triton.mix_order_reduction_split_size": 32}
OFF = {"triton.mix_order_reduction": False}
CONFIGS = {"0123456789abcdef": {"XBLOCK": 2, "num_warps": 8}}
SCRIPT = b"import torch\r\nnet = torch.compile(model)  # \xc3\xa9"
TALL = dump("tall_rmsnorm_8192")


def fix(*args):
    return CliRunner().invoke(main, ["fix", *map(str, args)], catch_exceptions=False)


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_bytes(SCRIPT)
    return tmp_path / "train.py"


def fix_file(folder, content, **extra):
    (folder / "fix.json").write_text(json.dumps(content.to_document() | extra))
    return folder / "fix.json"


def test_the_python_styles_run_as_they_are_printed():
    assert run_script("import torch\n" + fix(TALL).stdout).compiles == [SPLIT]
    assert run_script(fix(TALL, "--style", "config").stdout + "torch.compile(model)").compiles == [SPLIT]


def test_the_threshold_is_derived_from_the_kernel():
    printed = fix(dump("ce_scaled"), "--select", "materialized-fp32", "--style", "json").stdout
    assert Change.from_document(json.loads(printed)) == Change({"realize_reads_threshold": 6})


def test_the_vllm_style_is_one_argument():
    flag, value = shlex.split(fix(TALL, "--style", "vllm").stdout, comments=True)
    assert (flag, json.loads(value)) == ("--compilation-config", {"inductor_compile_config": SPLIT})


def test_the_env_style_exports_what_has_a_variable_and_names_the_rest(tmp_path):
    path = fix_file(tmp_path, Change(OFF | {"max_fusion_size": 8}, max_reads=10), torch="2.11.0+cu130")
    printed = fix("--from", path, "--style", "env").stdout
    assert shlex.split(printed, comments=True) == ["export", "TORCHINDUCTOR_MIX_ORDER_REDUCTION=0"]
    assert "config.max_fusion_size = 8" in printed and "kernlint.apply(max_reads=10)" in printed


def test_a_setting_that_the_release_lacks_is_never_printed():
    printed = fix(dump("decoder_recurrent"), "--select", "mix-order-overfusion").stdout
    assert "mix_order_reduction_max_reads" not in printed
    assert run_script(printed).applied[0]["launch_configs"]


def test_a_path_cannot_break_out_of_its_comment(tmp_path):
    odd = tmp_path / "a\nraise SystemExit\r#.log"
    odd.write_bytes(TALL.read_bytes())
    assert run_script("import torch\n" + fix(odd).stdout).compiles == [SPLIT]


def test_write_edits_once_and_keeps_the_mode_and_the_link(script):
    script.chmod(0o755)
    os.symlink("train.py", "link.py")
    assert "wrote link.py" in fix(TALL, "--write", "link.py").stderr
    written = script.read_bytes()
    assert run_script(written).compiles == [SPLIT]
    assert script.stat().st_mode & 0o777 == 0o755 and os.path.islink("link.py")
    assert "has the fix already" in fix(TALL, "--write", "train.py").stderr
    assert script.read_bytes() == written


def test_diff_changes_nothing_and_is_the_patch_that_write_makes(script):
    patch = fix(TALL, "--diff", "--at", "train.py:2").stdout_bytes
    assert script.read_bytes() == SCRIPT
    subprocess.run(["git", "apply", "-p0", "--whitespace=nowarn"], input=patch, check=True)
    assert "has the fix already" in fix(TALL, "--write", "train.py").stderr


@pytest.mark.parametrize("best", ["v1", None])
def test_from_takes_the_best_variant_of_verify(script, best):
    baseline = VariantRow(
        "baseline", "baseline", "as it is", StoredChange(), "measured", torch_version="2.11.0"
    )
    change = StoredChange(OFF, Change(launch_configs=CONFIGS).to_document())
    variants = (
        baseline,
        VariantRow("v1", "remedy", "title", change, "measured", numerics=Numerics("identical", "")),
    )
    script.with_name("result.json").write_text(
        to_json(Verification(("python",), variants, best, None, 3, 0.95))
    )
    assert fix("--from", "result.json", "--write", "train.py").exit_code == 0
    run = run_script(script.read_bytes())
    assert (run.compiles, run.applied) == (([OFF], [{"launch_configs": CONFIGS}]) if best else ([{}], []))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a fix file"),
        (json.dumps(Change().to_document() | {"version": 4}), "upgrade kernlint"),
        (
            json.dumps(Change().to_document() | {"options": {"a = 1; import os; b": 1}}),
            "not the name of an Inductor setting",
        ),
        (json.dumps(Change().to_document() | {"options": {"a": float("inf")}}), "cannot be written"),
        (
            json.dumps(Change().to_document() | {"options": {"triton.mix_order_reduction": "no"}}),
            "takes true or false",
        ),
        (json.dumps(Change().to_document() | {"options": {"max_fusion_size": [8]}}), "takes a whole number"),
        (json.dumps(Change().to_document() | {"store": 3}), "list of names"),
        (json.dumps(Change().to_document() | {"kernels": {"a": 1}}), "kernels' names"),
    ],
)
def test_a_bad_result_is_refused(script, content, message):
    script.with_name("result.json").write_text(content)
    result = fix("--from", "result.json", "--write", "train.py")
    assert result.exit_code == 2 and message in result.stderr
    assert script.read_bytes() == SCRIPT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a dump or --from"),
        ([TALL, "--diff"], "--diff needs the file"),
        ([TALL, "--at", "train.py"], "is not FILE:LINE"),
        ([TALL, "--write", "train.py", "--at", "other.py:1"], "one file is edited at a time"),
        ([TALL, "--write", "train.py", "--at", "train.py:1"], "Nothing was changed"),
        ([TALL, "--write", "missing.py"], "cannot read missing.py"),
        ([TALL, "--write", "run.ipynb"], "not a Python file"),
        ([TALL, "--write", "."], "not a regular file"),
        ([TALL, "-o", "train.py"], "--write train.py edits it"),
        ([TALL, "--write", "train.py", "--diff", "-o", "train.py"], "would overwrite"),
        (["train.py"], "no generated code"),
    ],
)
def test_wrong_usage_exits_2_and_changes_nothing(script, arguments, message):
    result = fix(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert script.read_bytes() == SCRIPT


def test_a_healthy_dump_leaves_the_file_alone(script):
    result = fix(dump("rmsnorm_2048"), "--write", "train.py")
    assert result.exit_code == 0 and "no warning or error" in result.stderr
    assert script.read_bytes() == SCRIPT


def test_what_the_project_ignores_is_not_fixed(script):
    script.with_name("pyproject.toml").write_text('[[tool.kernlint.ignore]]\nrule = "mix-order-overfusion"\n')
    assert "split_size" not in fix(TALL).stdout
    assert "split_size" in fix(TALL, "--no-config").stdout


@pytest.mark.parametrize(("torch", "emulated"), [("2.11.0", True), ("2.13.0", False)])
@pytest.mark.parametrize("limit", [Change(max_reads=8), Change({"triton.mix_order_reduction_max_reads": 8})])
def test_a_measured_read_limit_takes_the_form_that_its_release_has(tmp_path, limit, torch, emulated):
    run = run_script("import torch\n" + fix("--from", fix_file(tmp_path, limit, torch=torch)).stdout)
    assert run.applied == ([{"max_reads": 8}] if emulated else [])
    assert run.compiles == ([] if emulated else [{"triton.mix_order_reduction_max_reads": 8}])


EDITS = Change(
    {
        "triton.cudagraphs": True,
        "freezing": True,
        "activation_memory_budget": 0.5,
        "layout_optimization": False,
    },
    aten=("scatter_add@model.py:42",),
    store=("cos", "sin"),
)


@pytest.mark.parametrize("style", ["options", "config"])
def test_edits_and_settings_that_work_only_globally_run_as_they_are_printed(tmp_path, style):
    printed = fix("--from", fix_file(tmp_path, EDITS), "--style", style).stdout
    run = run_script(f"import torch\n{printed}" + "torch.compile(model)" * (style == "config"))
    assert run.compiles == [EDITS.options]
    assert run.applied == [{"aten": ["scatter_add@model.py:42"], "store": ["cos", "sin"], "safeguards": True}]
    assert all(words in printed for words in ("weights become constants", "overwritten", "time for memory"))


def test_edits_in_the_other_styles(tmp_path):
    path = fix_file(tmp_path, EDITS, torch="2.11.0")
    env, vllm, document = (fix("--from", path, "--style", style).stdout for style in ("env", "vllm", "json"))
    assert shlex.split(env, comments=True)[1::2] == [
        "TORCHINDUCTOR_CUDAGRAPHS=1",
        "TORCHINDUCTOR_FREEZING=1",
        "TORCHINDUCTOR_LAYOUT_OPTIMIZATION=0",
    ]
    assert "#   torch._functorch.config.activation_memory_budget = 0.5" in env
    assert json.loads(shlex.split(vllm, comments=True)[1]) == {
        "inductor_compile_config": {"layout_optimization": False}
    }
    assert all('#   kernlint.apply(aten=["scatter_add@model.py:42"], store=' in text for text in (env, vllm))
    # An older kernlint would ignore the levers, so it must refuse the file.
    assert json.loads(document)["version"] == 3 and Change.from_document(json.loads(document)) == EDITS


def test_vllm_is_not_given_cuda_graphs():
    waits = dump("small_tensors")
    assert "cudagraphs" in fix(waits).stdout and "cudagraphs" not in fix(waits, "--style", "vllm").stdout


def test_write_respects_a_read_only_file_and_keeps_a_hard_link(script):
    os.link(script, "twin.py")
    script.chmod(0o444)
    assert fix(TALL, "--write", "train.py").exit_code == 2 and script.read_bytes() == SCRIPT
    script.chmod(0o644)
    fix(TALL, "--write", "train.py")
    assert os.path.samefile(script, "twin.py") and run_script(script.read_bytes()).compiles == [SPLIT]


@pytest.mark.parametrize("given", ["dumps", "dumps/tall.log"])
def test_the_output_never_replaces_an_input(script, given):
    (folder := script.with_name("dumps")).mkdir()
    (folder / "tall.log").write_bytes(TALL.read_bytes())
    assert fix(given, "-o", "dumps/tall.log").exit_code == 2
    assert (folder / "tall.log").read_bytes() == TALL.read_bytes()


def test_a_dump_that_breaks_off_is_not_called_healthy(tmp_path):
    text = TALL.read_text()
    (tmp_path / "cut.log").write_text(text[: text.rindex("RSPLIT_SIZE")])
    result = fix(tmp_path / "cut.log")
    assert result.stdout.startswith("# Incomplete") and result.exit_code == 0


def test_from_says_that_a_preview_is_an_estimate_and_what_it_trades(script):
    baseline = VariantRow(
        "baseline", "baseline", "as it is", StoredChange(), "measured", torch_version="2.11.0"
    )
    budget = StoredChange({"activation_memory_budget": 0.5})
    best = VariantRow(
        "v1", "remedy", "title", budget, "measured", time_verdict="worse", memory_verdict="better"
    )
    result = Verification(
        ("python",), (baseline, best), "v1", None, 3, 0.95, evidence="estimated", safety_checked=True
    )
    script.with_name("result.json").write_text(to_json(result))
    printed = fix("--from", "result.json").stdout
    assert "estimated, not measured" in printed and "#   it trades time for memory" in printed


def stored_result(script, options, kind="remedy", verdict="identical", **fields):
    baseline = VariantRow(
        "baseline", "baseline", "as it is", StoredChange(), "measured", torch_version="2.11.0"
    )
    best = VariantRow(
        "v1", kind, "title", StoredChange(options), "measured", numerics=verdict and Numerics(verdict, "why")
    )
    result = Verification(("python",), (baseline, best), "v1", None, 3, 0.95, **fields)
    script.with_name("result.json").write_text(to_json(result))
    return "result.json"


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        (OFF, {"verdict": "not checked", "safety_checked": True}),
        (OFF, {"verdict": None, "safety_checked": True}),
        ({"freezing": True}, {}),
        ({"activation_memory_budget": 0.5}, {"evidence": "estimated", "verdict": None}),
    ],
)
def test_a_variant_that_was_not_checked_is_written_only_on_request(script, options, fields):
    words = ["--from", stored_result(script, options, **fields), "--write", "train.py"]
    refused = fix(*words)
    assert (refused.exit_code, "--allow-unchecked" in refused.stderr, script.read_bytes()) == (
        2,
        True,
        SCRIPT,
    )
    assert fix(*words, "--allow-unchecked").exit_code == 0
    assert run_script(script.read_bytes()).compiles == [options]


def test_freezing_is_written_with_its_condition(script):
    fix("--from", stored_result(script, {"freezing": True}, "setting"), "--write", "train.py")
    assert "freezing = True  # only while the weights never change" in script.read_text()


@pytest.mark.parametrize(("flags", "applied"), [([], [{"safeguards": True}]), (["--settings-only"], [])])
def test_cuda_graphs_are_written_with_their_check(script, flags, applied):
    for _ in range(2):
        fix(dump("small_tensors"), "--write", "train.py", *flags)
    run = run_script(script.read_bytes())
    assert (run.compiles, run.applied) == ([{"triton.cudagraphs": True}], applied)
