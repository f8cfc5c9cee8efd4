"""`verify --gpu`, end to end on a program whose batches vary."""

import pytest

from kernlint.experiment.verify.result import read_result
from tests.support import run_kernlint, torch_python

pytestmark = pytest.mark.torch

PROGRAM = """
import random, torch

source = {source}
normed = torch.compile(lambda x: torch.softmax(x.repeat(1, 4).cos(), -1), dynamic=True)
while True:
    normed(torch.randn(source.randrange(10_000, 10_000_000), 256, device="cuda"))
"""
IDLE, STORE = ["--set", "realize_reads_threshold=9"], ["--set", "store=cos"]


def preview(folder, source, *words):
    (folder / "serve.py").write_text(PROGRAM.format(source=source))
    options = ["--python", torch_python(), "--max-remedies", 0, *words]
    done = run_kernlint("verify", *options, "--", "python", "serve.py", cwd=folder)
    assert done.returncode == 0, done.stderr
    return read_result(folder / ".kernlint-verify" / "result.json"), done.stdout


def test_variants_get_the_baselines_batches_and_a_described_cards_speed(tmp_path):
    (tmp_path / "kernlint.toml").write_text('[cards.slow]\nlike = "h100"\ngb-per-s = 1')
    result, _ = preview(tmp_path, "random", "--gpu", "slow", *IDLE, *STORE)
    baseline, idle, stored = result.variants

    assert idle.status == "same code"
    assert (stored.status, stored.time_verdict, result.best) == ("estimated", "worse", None)
    microseconds_a_pass = baseline.peak_bytes.estimate.value / 1e3
    assert baseline.gpu_time_us.estimate.value > microseconds_a_pass / 2


def test_a_variant_that_got_other_batches_is_not_compared(tmp_path):
    result, text = preview(tmp_path, "random.SystemRandom()", "--gpu", "h100", *STORE)
    stored = result.variants[1]

    assert (stored.gpu_time_us.ratio, stored.time_verdict, result.best) == (None, "inconclusive", None)
    assert "other batches than the baseline" in text
