"""The Inductor settings that a remedy may name, and the torch releases that have each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kernlint.model.device import Release, Version
from kernlint.model.finding import Remedy

OLDEST: Version = (2, 6)
MIX_ORDER = "triton.mix_order_reduction"
SPLIT_SIZE = "triton.mix_order_reduction_split_size"
MAX_READS = "triton.mix_order_reduction_max_reads"


@dataclass(frozen=True, slots=True)
class Knob:
    name: str  # dotted, under torch._inductor.config
    default: Any  # in the release `since`
    affects: str  # what else changes with it, as a sentence
    since: Version = OLDEST
    variable: str | None = None  # in the environment
    variable_since: Version = OLDEST
    later_default: tuple[Version, Any] | None = None
    unset_means: int | None = None  # the value that a GPU graph gets when the setting is None
    # Of two values that findings ask for, the one that serves both.
    stronger: Literal["higher", "lower"] | None = None


def _variable(suffix: str) -> str:
    return f"TORCHINDUCTOR_{suffix}"


_RECOMPUTES = (
    "Values anywhere in the graph may be recomputed instead of stored, which can raise register use."
)
_EVERY_FUSION = "It limits every fusion in the graph, which usually costs time."
_CHUNKS = "Chunked operations run as several smaller ones, and sum in another order."
_EVERY_CAT = "Every cat above the limit is written to memory instead of being fused."

KNOBS: Mapping[str, Knob] = {
    knob.name: knob
    for knob in (
        Knob(
            MIX_ORDER,
            True,
            "It applies to every mix-order kernel; unfused, the two reductions each read their inputs.",
            since=(2, 10),
            variable=_variable("MIX_ORDER_REDUCTION"),
        ),
        Knob(
            SPLIT_SIZE,
            None,
            "It applies to every mix-order kernel; a smaller split needs a larger workspace.",
            since=(2, 10),
            stronger="lower",
        ),
        Knob(
            "triton.mix_order_reduction_autotune_split_size",
            False,
            "Compiling takes longer, and the choice can differ between runs.",
            since=(2, 10),
            variable=_variable("MIX_ORDER_REDUCTION_AUTOTUNE_SPLIT_SIZE"),
        ),
        Knob(
            "triton.mix_order_reduction_non_strict_mode",
            False,
            "Small and wide reductions are fused too, where two kernels may be faster.",
            since=(2, 11),
        ),
        Knob(
            "triton.mix_order_reduction_allow_multi_stages",
            False,
            "It decides whether every mix-order kernel prefetches rows through shared memory.",
            since=(2, 11),
            variable=_variable("MIX_ORDER_REDUCTION_ALLOW_MULTI_STAGES"),
            later_default=((2, 13), True),
        ),
        Knob(
            MAX_READS,
            10,
            "It stops every mix-order kernel from growing past the limit, but never splits the first pair.",
            since=(2, 13),
            stronger="lower",
        ),
        Knob("realize_reads_threshold", 4, _RECOMPUTES, stronger="higher"),
        Knob(
            "realize_opcount_threshold",
            30,
            _RECOMPUTES,
            later_default=((2, 13), None),
            unset_means=30,
            stronger="higher",
        ),
        Knob(
            "realize_acc_reads_threshold",
            8,
            _RECOMPUTES,
            later_default=((2, 13), None),
            unset_means=8,
            stronger="higher",
        ),
        Knob(
            "realize_acc_reads_size_threshold",
            None,
            "More values are stored and fewer are fused, which trades time for memory.",
            since=(2, 9),
            stronger="lower",
        ),
        Knob(
            "realize_broadcast_reuse_threshold",
            64,
            "It decides for every broadcast value whether it is stored or recomputed.",
            since=(2, 16),
        ),
        Knob("max_fusion_size", 64, _EVERY_FUSION, stronger="lower"),
        Knob("max_fusion_unique_io_buffers", None, _EVERY_FUSION, since=(2, 10), stronger="lower"),
        Knob("auto_chunker.enable", False, _CHUNKS, since=(2, 11), variable=_variable("AUTO_CHUNKER")),
        Knob(
            "auto_chunker.num_chunk",
            None,
            _CHUNKS,
            since=(2, 11),
            variable=_variable("CHUNKER_NUM_CHUNKS"),
            stronger="higher",
        ),
        Knob("auto_chunker.output_size_threshold", 1 << 20, _CHUNKS, since=(2, 11), stronger="lower"),
        Knob("auto_chunker.amplify_ratio_threshold", 8, _CHUNKS, since=(2, 11), stronger="lower"),
        Knob(
            "deterministic",
            False,
            "No reduction is autotuned, so some run slower.",
            since=(2, 10),
            variable=_variable("DETERMINISTIC"),
        ),
        Knob(
            "coordinate_descent_tuning",
            False,
            "Every kernel is tuned on its first call, which can take minutes.",
            variable=_variable("COORDINATE_DESCENT_TUNING"),
        ),
        Knob(
            "max_autotune_pointwise",
            False,
            "Every pointwise and reduction kernel times more configs on its first call.",
            variable=_variable("MAX_AUTOTUNE_POINTWISE"),
        ),
        Knob(
            "dynamic_scale_rblock",
            True,
            "It decides whether every looped reduction also tries a smaller block.",
            variable=_variable("DYNAMIC_SCALE_RBLOCK"),
        ),
        Knob(
            "shape_padding",
            True,
            "A padded matmul copies its operands, which costs memory.",
            variable=_variable("SHAPE_PADDING"),
        ),
        Knob("force_shape_pad", False, "Every unaligned matmul is padded, even where the copy costs more."),
        Knob(
            "comprehensive_padding",
            True,
            "It changes the strides of intermediate buffers throughout the graph.",
            variable=_variable("COMPREHENSIVE_PADDING"),
        ),
        Knob(
            "split_reductions",
            True,
            "A split reduction takes two kernels, and sums in another order.",
            variable=_variable("SPLIT_REDUCTIONS"),
            variable_since=(2, 10),
        ),
        Knob(
            "min_num_split",
            0,
            "Every split reduction is cut into at least this many parts.",
            since=(2, 8),
            variable=_variable("MIN_NUM_SPLIT"),
            stronger="higher",
        ),
        Knob(
            "triton.cooperative_reductions",
            False,
            "Every long reduction with few rows is shared between blocks, and sums in another order.",
            variable=_variable("COOPERATIVE_REDUCTIONS"),
        ),
        Knob(
            "triton.persistent_reductions",
            True,
            "It applies to every short reduction; a looped one may read its row twice.",
            variable=_variable("PERSISTENT_REDUCTIONS"),
        ),
        Knob(
            "triton.coalesce_tiling_analysis",
            True,
            "It changes how every kernel is tiled.",
            since=(2, 8),
            variable=_variable("COALESCE_TILING_ANALYSIS"),
        ),
        Knob("triton.cudagraphs", False, "Outputs are overwritten by the next call, and memory use rises."),
        Knob("combo_kernels", False, "Independent kernels are merged, and share one launch config."),
        Knob("reorder_for_peak_memory", True, "It changes the order of kernels throughout the graph."),
        Knob("triton.spill_threshold", 16, "It decides which candidates the autotuner discards."),
        Knob("max_pointwise_cat_inputs", 8, _EVERY_CAT, stronger="lower"),
        Knob("max_complex_pointwise_cat_inputs", 8, _EVERY_CAT, since=(2, 13), stronger="lower"),
    )
}


def available(name: str, release: Release) -> bool:
    """Whether every release that could have written the dump has the setting."""
    return name in KNOBS and KNOBS[name].since <= release.oldest


def default(name: str, release: Release) -> Any:
    """The value in force on a GPU when nobody sets it, in the oldest release of the span that has it."""
    knob = KNOBS[name]
    value = knob.default
    if knob.later_default and knob.later_default[0] <= release.oldest:
        value = knob.later_default[1]
    return knob.unset_means if value is None else value


def variable(name: str, release: Release) -> str | None:
    """The environment variable that sets it in every release of the span."""
    if not available(name, release) or KNOBS[name].variable_since > release.oldest:
        return None
    return KNOBS[name].variable


def why_unavailable(name: str, release: Release) -> str | None:
    """A sentence for `Finding.not_remedies`, or None if the release has the setting."""
    if available(name, release):
        return None
    since = KNOBS[name].since
    reason = "{} needs torch {}.{}; this dump is from {}".format(
        name.removeprefix("triton."), *since, release
    )
    return reason if release.newest < since else f"{reason} (name the release with --torch)"


def affects(options: Mapping[str, Any]) -> str | None:
    """What else these settings may change, each sentence once."""
    return " ".join(dict.fromkeys(KNOBS[name].affects for name in options if name in KNOBS)) or None


def offer(options: Mapping[str, Any], summary: str, release: Release) -> Remedy | str:
    """An option remedy, or the reason why the release cannot have it."""
    for name in options:
        if reason := why_unavailable(name, release):
            return reason
    return Remedy("option", summary, options=dict(options), caveat=affects(options))


def sort_offers(*offers: Remedy | str | None) -> tuple[tuple[Remedy, ...], tuple[str, ...]]:
    """Part what `offer` returned into a finding's `remedies` and `not_remedies`, keeping the order."""
    return (
        tuple(item for item in offers if isinstance(item, Remedy)),
        tuple(dict.fromkeys(item for item in offers if isinstance(item, str))),
    )
