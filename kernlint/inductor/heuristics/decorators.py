"""The candidates that each of Inductor's size-driven decorators gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernlint.inductor.heuristics.filters import (
    allowed_by_tma,
    one_if_deterministic,
    with_blocks,
    with_least_blocks,
)
from kernlint.inductor.heuristics.looped import looped, split_scan
from kernlint.inductor.heuristics.persistent import mix_order, persistent
from kernlint.inductor.heuristics.pointwise import pointwise
from kernlint.inductor.heuristics.request import ConfigRequest
from kernlint.inductor.heuristics.tiles import clamp, last_power_of_2
from kernlint.inductor.metadata import items, positive, sizes, table
from kernlint.model.config import LaunchConfig

_MAX_RSPLIT = 64


def derive(decorator: str, request: ConfigRequest) -> list[LaunchConfig]:
    """Empty for a decorator that is not known, or sizes that it would refuse."""
    combo = table(request.meta.get("combo_grid_meta"))
    if "heuristic_0" in combo:
        return _stitched(request) or _combo(request)
    if "x" not in request.hints or bool(request.reduction_axes) == (decorator == "pointwise"):
        return []
    if decorator == "pointwise":
        return pointwise(request)
    if request.meta.get("no_x_dim") and request.version >= (2, 3):
        request = replace(request, hints={**request.hints, "x": 1})
    if decorator not in _REDUCTIONS:
        return []
    configs = allowed_by_tma(request, _REDUCTIONS[decorator](request))
    if decorator == "persistent_reduction" and request.count("RSPLIT_SIZE"):
        configs = mix_order(request, configs)
    return [with_least_blocks(request, config) for config in one_if_deterministic(request, configs)]


def _cooperative(request: ConfigRequest) -> list[LaunchConfig]:
    """Several blocks share each row."""
    programs = last_power_of_2(request.sms) if request.sms and request.version >= (2, 11) else 64
    split = clamp(programs // request.hints["x"], 1, min(_MAX_RSPLIT, request.rnumel))
    axis = request.reduction_axes[0]
    share = replace(request, hints={"x": request.hints["x"], axis: request.rnumel // split}, dynamic_sizes=0)
    configs = persistent(share) if request.meta.get("persistent_reduction") else looped(share)
    return [with_blocks(config, RSPLIT=split) for config in configs]


_REDUCTIONS: dict[str, Callable[[ConfigRequest], list[LaunchConfig]]] = {
    "reduction": looped,
    "persistent_reduction": persistent,
    "cooperative_reduction": _cooperative,
    "split_scan": lambda request: split_scan(replace(request, dynamic_sizes=0)),
}


def _stitched(request: ConfigRequest) -> list[LaunchConfig]:
    """A combo kernel that was tuned at compile time states its configs."""
    combo = table(request.meta["combo_grid_meta"])
    default = sizes(combo.get("default_config"))
    if stated := items(combo.get("stitched_launch_candidates")):
        triples = [triple for triple in map(items, stated) if len(triple) == 3]
    else:
        default = {name: default[name] for name in default if name in items(combo.get("block_arg_names"))}
        keys = ("stitched_backend_kwargs", "stitched_num_warps", "stitched_num_stages")
        triples = [tuple(map(combo.get, keys))]
    return [
        LaunchConfig(default | sizes(blocks), warps, stages)
        for blocks, warps, stages in triples
        if positive(warps) and positive(stages)
    ]


def _combo(request: ConfigRequest) -> list[LaunchConfig]:
    """Each part of a combo kernel has its own blocks, and all share the warps."""
    combo = table(request.meta["combo_grid_meta"])
    blocks: dict[str, int] = {}
    firsts: list[int] = []
    index = 0
    while f"heuristic_{index}" in combo:
        part = replace(
            request,
            hints=sizes(combo.get(f"size_hints_{index}")),
            meta={**request.meta, **table(combo.get(f"inductor_meta_{index}")), "combo_grid_meta": None},
            square=str(combo.get(f"tile_hint_{index}")).endswith("SQUARE"),
            reduction_hint=combo.get(f"reduction_hint_{index}", request.reduction_hint),
        )
        configs = derive(str(combo[f"heuristic_{index}"]), part)
        if not configs:
            return []
        blocks |= {f"{name}_{index}": size for name, size in configs[0].blocks.items()}
        firsts.append(configs[0].num_warps)
        index += 1
    warps = firsts if request.version < (2, 12) else [max(firsts)]
    return [LaunchConfig(blocks, count) for count in warps]
