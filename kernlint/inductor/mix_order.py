"""When Inductor fuses a reduction along rows with one across them, and how it launches the result."""

from __future__ import annotations

from dataclasses import replace

from kernlint.inductor.features import MIX_ORDER, WIDE_MIX_ORDER
from kernlint.inductor.heuristics.tiles import clamp, last_power_of_2, next_power_of_2
from kernlint.inductor.launch_configs import candidate_configs
from kernlint.inductor.metadata import with_split_size
from kernlint.model.config import LaunchConfig
from kernlint.model.device import Card, Release
from kernlint.model.kernel import Kernel, Op

MOST_COLUMNS = 16384
_FEWEST_ROWS, _FEWEST_ELEMENTS = 4096, 5 << 20


def accepts_shape(rows: int, columns: int, release: Release) -> bool:
    """As `MixOrderReduction.can_fuse` decides, outside its non-strict mode."""
    tall_enough = rows >= 2 * columns or WIDE_MIX_ORDER.surely_in(release)
    return tall_enough and rows >= _FEWEST_ROWS and rows * columns >= _FEWEST_ELEMENTS


def unmasked_sums(kernel: Kernel) -> list[Op]:
    """Its column sums that would take in rows past the end."""
    sums = (
        kernel.ops[each.op] for each in kernel.reductions if each.axis == 0 and kernel.kind == "mix_order"
    )
    return [op for op in sums if op.inputs and not _is_masked(kernel, kernel.ops[op.inputs[0]])]


def _is_masked(kernel: Kernel, value: Op) -> bool:
    condition = kernel.ops[value.inputs[0]] if value.opcode == "where" else None
    parts = [kernel.ops[at] for at in condition.inputs] if condition and condition.opcode == "and" else []
    return any(op and op.opcode == "lt" and op.variables == {"xindex"} for op in (condition, *parts))


def stays_within_its_rows(kernel: Kernel, config: LaunchConfig) -> bool:
    """Whether no launch under this config sums a row past the end. Symbolic rows need XBLOCK=1."""
    divides = kernel.constants.get("xnumel", 1) % config.blocks.get("XBLOCK", 1) == 0
    return divides or not unmasked_sums(kernel)


def split_size(rows: int, card: Card) -> int:
    """The rows that one block loops over, as `_codegen_mix_order_reduction` picks them."""
    return clamp(last_power_of_2(rows // (8 * (card.sms or 1))), 16, 128)


def fused_configs(
    by_rows: Kernel, rows: int, columns: int, release: Release, card: Card, split: int | None = None
) -> tuple[LaunchConfig, ...]:
    """The candidates that a row reduction would have as part of a mix-order kernel."""
    hints = {"x": next_power_of_2(rows), "r0_": next_power_of_2(columns)}
    fused = replace(by_rows, kind="mix_order", heuristic="persistent_reduction", size_hints=hints)
    version = max(release.oldest, MIX_ORDER.since)
    return candidate_configs(
        with_split_size(fused, split or split_size(rows, card)), Release(version, version), card
    )
