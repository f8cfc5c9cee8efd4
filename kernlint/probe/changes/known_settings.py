"""Each setting that a remedy may name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Version = tuple[int, int]

OLDEST: Version = (2, 6)
MIX_ORDER = "triton.mix_order_reduction"
SPLIT_SIZE = "triton.mix_order_reduction_split_size"
MAX_READS = "triton.mix_order_reduction_max_reads"
CUDA_GRAPHS = "triton.cudagraphs"
FREEZING = "freezing"
COORDINATE_DESCENT = "coordinate_descent_tuning"
LAYOUT = "layout_optimization"
MEMORY_BUDGET = "activation_memory_budget"
INDUCTOR, FUNCTORCH = "torch._inductor.config", "torch._functorch.config"


@dataclass(frozen=True, slots=True)
class Setting:
    name: str  # dotted, under `config`
    default: Any  # in the release `since`
    affects: str  # what else changes with it, as a sentence
    since: Version = OLDEST
    variable: str | None = None  # in the environment
    variable_since: Version = OLDEST
    later_default: tuple[Version, Any] | None = None
    unset_means: int | None = None  # the value that a GPU graph gets when the setting is None
    # Of two values that findings ask for, the one that serves both.
    stronger: Literal["higher", "lower"] | None = None
    keeps_kernels: bool = False  # it chooses launch configs or how to launch; no kernel's body changes
    config: str = INDUCTOR
    only_global: bool = False  # read before, or outside, the compile that `options=` reaches


_RECOMPUTES = (
    "Values anywhere in the graph may be recomputed instead of stored, which can raise register use "
    "and may trade time for memory."
)
_EVERY_FUSION = "It limits every fusion in the graph, which usually trades time for memory."
_CHUNKS = "Operations run as several smaller ones, which trades time for memory and sums in another order."
_EVERY_CAT = "Every cat above the limit is written to memory instead of being fused."

SETTINGS: Mapping[str, Setting] = {
    setting.name: setting
    for setting in (
        Setting(
            MIX_ORDER,
            True,
            "It applies to every mix-order kernel; unfused, the two reductions each read their inputs.",
            since=(2, 10),
            variable="TORCHINDUCTOR_MIX_ORDER_REDUCTION",
        ),
        Setting(
            SPLIT_SIZE,
            None,
            "It applies to every mix-order kernel; a smaller split needs a larger workspace.",
            since=(2, 10),
            keeps_kernels=True,
            stronger="lower",
        ),
        Setting(
            "triton.mix_order_reduction_autotune_split_size",
            False,
            "Compiling takes longer, and the choice can differ between runs.",
            since=(2, 10),
            variable="TORCHINDUCTOR_MIX_ORDER_REDUCTION_AUTOTUNE_SPLIT_SIZE",
        ),
        Setting(
            "triton.mix_order_reduction_non_strict_mode",
            False,
            "Small and wide reductions are fused too, where two kernels may be faster.",
            since=(2, 11),
        ),
        Setting(
            "triton.mix_order_reduction_allow_multi_stages",
            False,
            "It decides whether every mix-order kernel prefetches rows through shared memory.",
            since=(2, 11),
            variable="TORCHINDUCTOR_MIX_ORDER_REDUCTION_ALLOW_MULTI_STAGES",
            later_default=((2, 13), True),
            keeps_kernels=True,
        ),
        Setting(
            MAX_READS,
            10,
            "It stops every mix-order kernel from growing past the limit, but never splits the first pair.",
            since=(2, 13),
            stronger="lower",
        ),
        Setting("realize_reads_threshold", 4, _RECOMPUTES, stronger="higher"),
        Setting(
            "realize_opcount_threshold",
            30,
            _RECOMPUTES,
            later_default=((2, 13), None),
            unset_means=30,
            stronger="higher",
        ),
        Setting(
            "realize_acc_reads_threshold",
            8,
            _RECOMPUTES,
            later_default=((2, 13), None),
            unset_means=8,
            stronger="higher",
        ),
        Setting(
            "realize_acc_reads_size_threshold",
            None,
            "More values are stored and fewer are fused, which trades time for memory.",
            since=(2, 9),
            stronger="lower",
        ),
        Setting(
            "realize_broadcast_reuse_threshold",
            64,
            "It decides for every broadcast value whether it is stored or recomputed.",
            since=(2, 16),
        ),
        Setting("max_fusion_size", 64, _EVERY_FUSION, stronger="lower"),
        Setting("max_fusion_unique_io_buffers", None, _EVERY_FUSION, since=(2, 10), stronger="lower"),
        Setting("auto_chunker.enable", False, _CHUNKS, since=(2, 11), variable="TORCHINDUCTOR_AUTO_CHUNKER"),
        Setting(
            "auto_chunker.num_chunk",
            None,
            _CHUNKS,
            since=(2, 11),
            variable="TORCHINDUCTOR_CHUNKER_NUM_CHUNKS",
            stronger="higher",
        ),
        Setting("auto_chunker.output_size_threshold", 1 << 20, _CHUNKS, since=(2, 11), stronger="lower"),
        Setting("auto_chunker.amplify_ratio_threshold", 8, _CHUNKS, since=(2, 11), stronger="lower"),
        Setting(
            "deterministic",
            False,
            "No reduction is autotuned, so some run slower.",
            since=(2, 10),
            variable="TORCHINDUCTOR_DETERMINISTIC",
        ),
        Setting(
            COORDINATE_DESCENT,
            False,
            "Every kernel is tuned on its first call, which can take minutes. A matmul with one row or "
            "column becomes a reduction, untimed, and sums can vary from one compile to the next.",
            variable="TORCHINDUCTOR_COORDINATE_DESCENT_TUNING",
        ),
        Setting(
            "max_autotune_pointwise",
            False,
            "Every pointwise and reduction kernel times more configs on its first call.",
            variable="TORCHINDUCTOR_MAX_AUTOTUNE_POINTWISE",
            keeps_kernels=True,
        ),
        Setting(
            "dynamic_scale_rblock",
            True,
            "It decides whether every looped reduction also tries a smaller block.",
            variable="TORCHINDUCTOR_DYNAMIC_SCALE_RBLOCK",
            keeps_kernels=True,
        ),
        Setting(
            "shape_padding",
            True,
            "A padded matmul copies its operands, which costs memory.",
            variable="TORCHINDUCTOR_SHAPE_PADDING",
        ),
        Setting(
            "force_shape_pad", False, "Every unaligned matmul is padded, even where the copy costs more."
        ),
        Setting(
            "comprehensive_padding",
            True,
            "It changes the strides of intermediate buffers throughout the graph.",
            variable="TORCHINDUCTOR_COMPREHENSIVE_PADDING",
        ),
        Setting(
            "split_reductions",
            True,
            "A split reduction takes two kernels, and sums in another order.",
            variable="TORCHINDUCTOR_SPLIT_REDUCTIONS",
            variable_since=(2, 10),
        ),
        Setting(
            "min_num_split",
            0,
            "Every split reduction is cut into at least this many parts.",
            since=(2, 8),
            variable="TORCHINDUCTOR_MIN_NUM_SPLIT",
            stronger="higher",
        ),
        Setting(
            "triton.cooperative_reductions",
            False,
            "Every long reduction with few rows is shared between blocks, and sums in another order.",
            variable="TORCHINDUCTOR_COOPERATIVE_REDUCTIONS",
        ),
        Setting(
            "triton.persistent_reductions",
            True,
            "It applies to every short reduction; a looped one may read its row twice.",
            variable="TORCHINDUCTOR_PERSISTENT_REDUCTIONS",
        ),
        Setting(
            "triton.coalesce_tiling_analysis",
            True,
            "It changes how every kernel is tiled.",
            since=(2, 8),
            variable="TORCHINDUCTOR_COALESCE_TILING_ANALYSIS",
        ),
        Setting(
            CUDA_GRAPHS,
            False,
            "Outputs are overwritten by the next call, and memory use rises.",
            variable="TORCHINDUCTOR_CUDAGRAPHS",
            keeps_kernels=True,
        ),
        Setting(
            LAYOUT,
            True,
            "It decides for every convolution whether Inductor makes its tensors channels-last.",
            variable="TORCHINDUCTOR_LAYOUT_OPTIMIZATION",
        ),
        Setting(
            FREEZING,
            False,
            "The weights become constants, so later changes to them are ignored. It needs no_grad, and may "
            "hold a second copy of them.",
            variable="TORCHINDUCTOR_FREEZING",
            only_global=True,
        ),
        Setting(
            MEMORY_BUDGET,
            1.0,
            "The backward computes again what the forward did not save, which trades time for memory.",
            config=FUNCTORCH,
            only_global=True,
        ),
        Setting(
            "max_autotune_gemm",
            False,
            "Every matmul and convolution is timed against Triton templates, which can take minutes. "
            "Before torch 2.13, convolutions need kernlint.apply(safeguards=True) to be right.",
            variable="TORCHINDUCTOR_MAX_AUTOTUNE_GEMM",
        ),
        Setting(
            "loop_ordering_after_fusion",
            False,
            "Off, kernels whose loops differ in order are no longer fused.",
            variable="TORCHINDUCTOR_LOOP_ORDERING_AFTER_FUSION",
            later_default=((2, 10), True),
        ),
        Setting(
            "fallback_random", False, "Random numbers are eager torch's, and are not fused into kernels."
        ),
        Setting("combo_kernels", False, "Independent kernels are merged, and share one launch config."),
        Setting(
            "reorder_for_locality",
            True,
            "Off, an inference graph keeps its source order, which can change fusion and the peak.",
        ),
        Setting("reorder_for_peak_memory", True, "It changes the order of kernels throughout the graph."),
        Setting(
            "triton.spill_threshold",
            16,
            "It decides which candidates the autotuner discards.",
            keeps_kernels=True,
        ),
        Setting("max_pointwise_cat_inputs", 8, _EVERY_CAT, stronger="lower"),
        Setting("max_complex_pointwise_cat_inputs", 8, _EVERY_CAT, since=(2, 13), stronger="lower"),
    )
}
