"""The cases for `verify_on_gpu.py` that are like real jobs: varying batches, ranks, little room or time."""

import functools

from verify_fleet import wall_ratio

NEXT_ITEM = "training/next_item.py"
GIB = 1 << 30


def found(result):
    """A claim that the best variant is a confirmed gain and keeps the results."""
    best = result.best_variant
    if best is None:
        return "a variant is chosen", False
    figures = (f"{measure.ratio.value - 1:+.1%}" for measure in (best.gpu_time_us, best.peak_bytes))
    results = best.numerics.verdict if best.numerics else "not checked"
    holds = best.confirmation and best.confirmation.holds and results in ("identical", "within tolerance")
    return "{}: GPU time {}, memory {}; ".format(best.title, *figures) + results, holds


def one_copy_fits(bench):
    result = bench.verify("one_copy_fits", f"python {NEXT_ITEM} --table-gib 42")
    yield "the program takes over half of the card", result.baseline.peak_bytes.estimate.value > 40 * GIB
    yield found(result)


def memory_limit(bench):
    result = bench.verify("memory_limit", f"python {NEXT_ITEM}", "--max-memory", "2.5GiB", "--jobs", "2")
    yield "the program does not fit as it is", result.baseline.peak_bytes.estimate.value > 2.5 * GIB
    yield found(result)
    yield "the choice fits", result.best_variant.peak_bytes.estimate.value <= 2.5 * GIB


def nccl_rank(bench):
    program = f"torchrun --master-port 29501 --nproc-per-node 1 {NEXT_ITEM}"
    yield found(bench.verify("nccl_rank", program, "--max-remedies", "2"))


def two_ranks(bench):
    """They share the card, and take no turns with other cases."""
    program = f"torchrun --master-port 29502 --nproc-per-node 2 {NEXT_ITEM} --backend gloo"
    result = bench.verify("two_ranks", program, "--goal", "memory", "--max-remedies", "2")
    yield "both ranks are measured", result.ranks == 2
    yield found(result)


def short_budget(bench):
    result = bench.verify("short_budget", "fleet_programs.py:vae_serve", "--budget", "60s")
    yield f"it ends after {result.seconds:.0f} s", result.seconds < 62
    yield found(result)


def later_model(name, bench):
    """One for which no best change is known."""
    result = bench.verify(name, f"later_programs.py:{name}")
    if result.best:
        yield found(result)
    ratio = wall_ratio(result.best_variant)
    yield f"it is not slower: wall time {ratio - 1:+.1%}", ratio < 1.02


def hf_trainer(bench):
    """Each batch is padded to its own length."""
    options = ["--max-remedies", "0", "--set", "use_fast_math=True"]
    result = bench.verify("hf_trainer", "python training/hf_trainer.py", *options)
    yield "variants are timed", any(row.status == "measured" for row in result.variants[1:])
    yield (
        "fast math cures no matmul",
        all(f.rule != "unaligned-matmul" for f in result.variants[1].findings_gone),
    )


_JOBS = one_copy_fits, memory_limit, nccl_rank, two_ranks, short_budget, hf_trainer
CASES = {
    **{case.__name__: case for case in _JOBS},
    "unet_train": functools.partial(later_model, "unet_train"),
}
