"""Run where torch is: print the candidates that Inductor gives for each case on standard input."""

import json
import sys

import torch
from torch._inductor.runtime import hints
from torch._inductor.runtime import triton_heuristics as heuristics


def candidates(case):
    options = case["options"]
    meta, triton_meta = options["inductor_meta"], options["triton_meta"]
    meta["autotune_hints"] = {hints.AutotuneHint[name] for name in meta["autotune_hints"]}
    triton_meta["device"] = hints.DeviceProperties(
        type="cuda",
        index=0,
        multi_processor_count=case["sms"],
        cc=case["cc"],
        major=case["cc"] // 10,
        warp_size=32,
    )
    for key, enum in (("reduction_hint", hints.ReductionHint), ("tile_hint", hints.TileHint)):
        if key in options:
            options[key] = enum[options[key]]
    try:
        configs = getattr(heuristics, case["decorator"])(case["hints"], filename=None, **options)
    except (AssertionError, ZeroDivisionError):
        return None  # Inductor would never generate this kernel
    return [[config.kwargs, config.num_warps, config.num_stages] for config in configs]


def final_configs(size_hints, configs, inductor_meta, **_):
    if enforce := getattr(heuristics, "_enforce_reduction_config_block_minimums", None):
        configs = enforce(configs, size_hints, inductor_meta)
    return heuristics.unique_configs(configs)


if __name__ == "__main__":
    torch.cuda.is_available = lambda: True  # some releases choose differently on a machine with no GPU
    heuristics.cached_autotune = final_configs
    json.dump([candidates(case) for case in json.load(sys.stdin)], sys.stdout)
