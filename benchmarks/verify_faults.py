"""The cases for `verify_on_gpu.py` whose programs have one known fault or habit."""

from kernlint.model.config import SPILL_THRESHOLD_WORDS

READ_LIMIT = "triton.mix_order_reduction_max_reads=10"
SMALL_NORM = "python training/rmsnorm.py --rows 32768 --cols 2048"
ONLY = ("--max-remedies", "0")
GIB = 1 << 30


def tall_rmsnorm(bench):
    program = "python training/rmsnorm.py"
    best = bench.verify("tall_rmsnorm", program).best_variant
    yield "a remedy cuts GPU time tenfold", best.gpu_time_us.ratio.high < 0.1
    fixed = bench.fixed("tall_rmsnorm", "training/rmsnorm.py", program)
    yield "the script that fix wrote keeps that", fixed.gpu_time_us.ratio.value < 0.1


def scaled_loss(bench):
    best = bench.verify("scaled_loss", "python training/scaled_loss.py").best_variant
    yield "peak memory falls under 4.8 GiB", best.peak_bytes.estimate.value < 4.8 * GIB
    yield "at no loss of speed", best.time_verdict in ("better", "no change")


def shared_norm(bench):
    result = bench.verify("shared_norm", "python training/shared_norm.py", *ONLY, "--set", READ_LIMIT)
    yield "read limit 10 is better", result.variants[1].time_verdict == "better"


def decoder(bench):
    result = bench.verify("decoder", "python training/decoder.py", "--set", READ_LIMIT, "--max-remedies", "2")
    yield "read limit 10 is no change", result.variants[1].time_verdict == "no change"
    yield "a remedy is chosen", result.best
    spills = [kernel.spill_words or 0 for kernel in result.best_variant.kernels]
    yield "the chosen remedy leaves no kernel spilling", max(spills) <= SPILL_THRESHOLD_WORDS


def small_norm(bench):
    result = bench.verify("small_norm", SMALL_NORM, *ONLY, "--set", "triton.mix_order_reduction=False")
    yield "mix-order off is worse", result.variants[1].time_verdict == "worse"


def against_itself(bench):
    """Other commands get fresh processes. Settings that are named for CUDA and do nothing are paired."""
    others = ["--against", f"COPY=1 {SMALL_NORM}"]
    idle = [
        word
        for count in range(4)
        for word in ("--set", f"triton.cudagraph_unexpected_rerecord_limit={count}")
    ]
    rows = bench.verify("against_itself", f"{SMALL_NORM} --steps 5000", *ONLY, *idle, *others).variants[1:]
    seen = {word for row in rows for word in (row.status, row.time_verdict, row.memory_verdict)}
    yield f"{len(rows)} times, never better or worse", seen <= {"measured", "no change", "inconclusive"}


def cuda_graphs(bench):
    program = "python training/mlp.py --device cuda --width 4096 --dropout 0.1"
    flags = {"reduce_overhead": "--mode reduce-overhead --accumulate 1", "replay": "--loop replay"}
    for name, flag in flags.items():
        row = bench.verify(
            name, f"{program} {flag}", *ONLY, "--set", "triton.autotune_pointwise=False"
        ).variants[1]
        yield f"{name} is timed and checked", row.gpu_time_us and row.numerics.verdict != "not checked"


def counter_reset(bench):
    """At its reset the program holds three 64 MiB tensors and the libraries' workspaces."""
    program = "python training/mlp.py --device cuda --width 4096"
    result = bench.verify("counter_reset", program, *ONLY, "--set", "realize_reads_threshold=9")
    yield "the peak before the reset is kept", result.baseline.peak_bytes.estimate.value > 6 * 64 << 20


def llama_long(bench):
    """Its loss is constant, so its gradients are nothing but rounding, which this setting changes."""
    program, options = "python training/llama_long.py --batch 2", ["--set", "emulate_precision_casts=True"]
    numerics = bench.verify("llama_long", program, *ONLY, *options).variants[1].numerics
    yield numerics.detail, numerics.verdict == "within tolerance" and "higher precision" in numerics.detail


CASES = {
    case.__name__: case
    for case in (
        tall_rmsnorm,
        scaled_loss,
        shared_norm,
        decoder,
        small_norm,
        against_itself,
        cuda_graphs,
        counter_reset,
        llama_long,
    )
}
