"""`capture --gpu` goes on through eager code that has no fake form, and lists what it assumed."""

from pathlib import Path

import pytest

import kernlint
from kernlint.capturing.programs import capture_without_gpu
from tests.capture.helpers import copy_program, marked
from tests.support import torch_python

pytestmark = pytest.mark.torch
KINDS = [
    *("products_in_another_type", "ctc", "packed_sequences", "filled_in_pieces", "fetched_results"),
    *("checks_inside_torch", "padded_encoder", "no_fake_kernel", "parameters_of_the_same_class"),
    *("sparse_matrices", "lazy_modules", "exchanges", "compiled_blocks_under_ddp"),
]
ROUTER = """
import torch
expert, tokens = torch.compile(torch.sin), torch.randn(4096, 64, device="cuda")
chosen = tokens[:, :8].topk(2).indices
rows = [tokens[(chosen == number).any(1)] for number in range(8)]
assert sum(map(len, rows)) == 2 * 4096 and all(900 < len(each) < 1150 for each in rows)
assert 500 < len(tokens[torch.rand(4096, device="cuda") < 0.15]) < 730
assert len(tokens[tokens.isfinite().all(1) & (torch.arange(4096, device="cuda") < 9)]) == 9
expert(rows[0])

@torch.library.custom_op("own::launch", mutates_args=())
def launch(x: torch.Tensor) -> torch.Tensor:
    raise RuntimeError("CUDA error: no CUDA-capable device is detected")

assert launch(tokens).shape == tokens.shape
assert tokens[tokens > 0].shape == tokens.unique().shape == (4096 * 64,)
assert torch.where(tokens[0] > 0)[0].shape == tokens[0].masked_select(tokens[1] > 0).shape == (64,)
"""
OWN_KERNEL = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def double(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))

step = torch.compile(torch.sin)
for _ in range(5):
    x = step(torch.ones(1024, device="cuda"))
    double[(1,)](x)
    double.fn[(1,)](x, BLOCK=64)
"""
HUB_KERNELS = """
import torch
from kernels._internals.layer import layer
try:
    layer._get_layer_memoize("someone/activation", torch.nn.SiLU)
except FileNotFoundError:  # the one error on which the library keeps the plain layer
    torch.compile(torch.nn.SiLU())(torch.ones(8, device="cuda"))
"""


@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_each_kind_gives_a_complete_capture(release):
    program = copy_program("operators.py")
    command = ["python", str(program), *KINDS]
    captured = capture_without_gpu(command, "h100", "run", torch_python(release), world_size=2, steps=99)
    assert (captured.gap, captured.faults) == (None, ())
    for comment, said in {
        "partly": "reads a value that needs a GPU",
        "fetched": "reads a value that needs a GPU",
        "encoder": "ran torch's transformer layers with their fast path off",
        "python": "calls own.halves, which has no working fake kernel; its own code ran",
        "native": "calls own.native, which has no working fake kernel; a run on made-up values",
    }.items():
        assert any(text.startswith(f"{marked(program, comment)} {said}") for text in captured.assumptions)


def test_a_router_chooses_at_random_and_a_guessed_size_is_a_gap():
    Path("experts.py").write_text(ROUTER)
    captured = capture_without_gpu(["python", "experts.py"], "h100", "run", torch_python())
    assert any("were random" in text for text in captured.assumptions)
    assert "experts.py:15 calls own.launch" in captured.gap and "like its first argument" in captured.gap
    assert sum("The largest was taken" in text for text in captured.assumptions) == 2
    assert not kernlint.analyze("run").complete


def test_a_kernel_of_the_hub_that_cannot_be_loaded_gives_way_to_the_plain_layer():
    (folder := Path("kernels/_internals/layer")).mkdir(parents=True)
    (folder / "layer.py").write_text("def _get_layer_memoize(repo, kind):\n    raise ValueError('offline')")
    Path("train.py").write_text(HUB_KERNELS)
    captured = capture_without_gpu(["python", "train.py"], "h100", "run", torch_python())
    assert captured.gap is None and any("the plain layers ran" in text for text in captured.assumptions)


def test_a_kernel_that_the_program_launches_itself_is_untimed():
    Path("train.py").write_text(OWN_KERNEL)
    assert capture_without_gpu(["python", "train.py"], "h100", "run", torch_python()).faults == ()
    step = kernlint.analyze("run").program.whole_step
    assert [work.call.target for work in step.work if work.call].count("triton.double") == 2
    assert step.untimed_summary == "2 launches or calls of unknown time: triton.double"
