"""`capture --gpu`: CUDA code on a machine that has no GPU."""

import os
from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from kernlint.errors import KernlintError
from tests.capture.helpers import copy_program, marked, user_lines
from tests.support import PROGRAMS, analyzed, run_kernlint, torch_python, truth

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(("release", "card", "cc"), [("2.11", "a100", 80), ("2.16", "b200", 100)])
def test_a_training_step_with_a_terabyte_of_weights(release, card, cc):
    program = copy_program("targets.py")
    Path("sizes.json").write_text('{"width": 256}')
    captured = capture_without_gpu(
        f"{program}:train", card, "run", torch_python(release), with_dependencies=True
    )
    assert captured.faults == ()
    assert {os.path.abspath(program), os.path.abspath("sizes.json")} <= set(captured.dependencies.files)
    assert any(path.endswith("torch/version.py") for path in captured.dependencies.files)
    report = kernlint.analyze("run")
    assert [graph.phase for graph in report.graphs] == ["forward", "backward"]
    for graph in report.graphs:
        run = graph.run
        assert (graph.device.cc, run.calls_per_step, run.chosen, run.without_gpu) == (cc, 2, {}, True)
        assert card.upper() in run.gpu_name and run.settings["max_autotune"]
        assert str(run.compile_site) == marked(program, "site")
        assert {marked(program, name) for name in ("norm", "head", "loss")} <= user_lines(run)
    for assumption in ("mm takes the library's kernel", "GradScaler found no overflow"):
        assert any(assumption in text for text in report.assumptions)


def test_the_kernels_and_findings_are_those_of_the_real_dump():
    recorded = truth("ce_scaled")
    Path("model.py").write_text(
        f"import sys\nsys.path.insert(0, {str(PROGRAMS)!r})\nimport torch._inductor.config, workloads\n"
        + "".join(f"torch._inductor.config.{name} = {value}\n" for name, value in recorded["config"].items())
        + f"def build():\n    return workloads.{recorded['workload']}(**{recorded['args']})\n"
    )
    done = run_kernlint("capture", "-o", "run", "--gpu", "h200", "--python", torch_python(), "model.py:build")
    assert done.returncode == 0 and "assumed: matmuls with unaligned sizes were padded" in done.stderr
    captured, real = kernlint.analyze("run"), analyzed("ce_scaled")

    def content(report):
        kernels = [kernel.digest for graph in report.graphs for kernel in graph.kernels]
        return kernels, sorted(
            (finding.rule, finding.severity, finding.fingerprint) for finding in report.findings
        )

    assert content(captured) == content(real)
    [finding] = [finding for finding in captured.findings if finding.rule == "materialized-fp32"]
    assert "F.cross_entropy(logits, y) * scale" in finding.occurrences[0].user_line.code


@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_a_weights_gradient_is_padded_only_where_an_h100_padded_it(release):
    """Its operand is transposed, so the copy is slow. The sizes are those of Whisper, DistilBERT and BART."""
    Path("heads.py").write_text(
        "import torch\n"
        "def build():\n"
        "    kind = dict(device='cuda', dtype=torch.bfloat16)\n"
        "    sizes = (51865, 384), (30522, 768), (50265, 1024)\n"
        "    pairs = [(torch.ones(4096, n, **kind), torch.ones(4096, width, **kind)) for n, width in sizes]\n"
        "    return torch.compile(lambda: [grad.exp().T @ hidden for grad, hidden in pairs])\n"
    )
    capture_without_gpu("heads.py:build", "h100", "run", torch_python(release))
    [graph] = kernlint.analyze("run").graphs
    assert sorted(call.writes[0].shape[0] for call in graph.calls if call.writes) == [30522, 50272, 51865]


@pytest.mark.parametrize(
    ("release", "target", "ranks"), [("2.11", "data_parallel", 2), ("2.16", "sharded", 4)]
)
def test_a_fake_group_stands_in_for_other_ranks(release, target, ranks):
    captured = capture_without_gpu(
        f"{copy_program('targets.py')}:{target}", "h100", "run", torch_python(release)
    )
    assert (captured.graphs, captured.ranks) == (2, (0,))
    assert any(f"rank 0 of {ranks}" in text for text in captured.assumptions)


def test_the_usual_ways_to_build_a_model_work():
    target = f"{copy_program('targets.py')}:builds_in_every_way"
    assert capture_without_gpu(target, "l4", "run", torch_python("2.16")).graphs == 2


@pytest.mark.parametrize(
    ("release", "target", "comment", "reason"),
    [
        ("2.16", "sizes_by_a_value", "slice", "needs the values of a tensor to decide a shape"),
        ("2.11", "calls_an_extension", "extension", "needs a real GPU or a CUDA extension"),
        ("2.11", "crashes", "crash", "crashed Python"),
    ],
)
def test_what_needs_a_gpu_is_named_by_its_line(release, target, comment, reason):
    program = copy_program("targets.py")
    with pytest.raises(KernlintError, match=f"{marked(program, comment)} {reason}"):
        capture_without_gpu(f"{program}:{target}", "h100", "run", torch_python(release))
