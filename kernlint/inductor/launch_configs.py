"""The launch configs that Inductor will choose among, which a dump does not show."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from kernlint.inductor.heuristics.decorators import derive
from kernlint.inductor.heuristics.filters import with_blocks
from kernlint.inductor.heuristics.request import ConfigRequest, is_reduction_block
from kernlint.inductor.metadata import TUNED_CONFIG, inductor_meta, items, positive, sizes, table, triton_meta
from kernlint.inductor.releases import known_versions
from kernlint.model.config import LaunchConfig
from kernlint.model.device import WARP_SIZE, Card, Release, Version
from kernlint.model.kernel import Kernel

_MOST_WARPS = 32
# What a written config holds besides the kernel's own arguments. Inductor drops `num_ctas`.
_COMPILER_OPTIONS = ("maxnreg", "ctas_per_cga", "num_consumer_groups", "num_buffers_warp_spec")
_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", *_COMPILER_OPTIONS)


class _MaySpill(Protocol):
    @property
    def spills(self) -> bool | None: ...


_Candidate = TypeVar("_Candidate", bound=_MaySpill)


def survivors(compiled: Sequence[_Candidate]) -> tuple[_Candidate, ...]:
    """Those of which Inductor runs the fastest. It discards one that spills; when all do, the first runs."""
    return tuple(candidate for candidate in compiled if not candidate.spills) or tuple(compiled[:1])


def candidate_configs(kernel: Kernel, release: Release, card: Card | None = None) -> tuple[LaunchConfig, ...]:
    """What Inductor compiles for `kernel`, in its order; empty where that is not known.

    `card` stands in for the dump's own device. Where releases of the span differ, all are listed.
    """
    configs = _stated(kernel)
    if configs is None:
        if card is None and kernel.device is not None and kernel.device.type != "cuda":
            return ()  # other vendors have other heuristics
        configs = [
            config
            for version in known_versions(release)
            for config in derive(kernel.heuristic or "", _request(kernel, version, card))
        ]
    return tuple(dict.fromkeys(config for config in configs if config.num_warps <= _MOST_WARPS))


def halved_config(
    kernel: Kernel, release: Release, card: Card, config: LaunchConfig, registers: int
) -> LaunchConfig | None:
    """The candidate that `dynamic_scale_rblock` adds on seeing `config` compile to `registers`."""
    meta = inductor_meta(kernel)
    lengths = {name: size for name, size in config.blocks.items() if is_reduction_block(name)}
    supported = card.cc >= 80 and release.newest >= ((2, 2) if card.cc < 90 else (2, 3))
    if (
        not supported
        or kernel.heuristic not in ("reduction", "cooperative_reduction")
        or meta.get("deterministic")
        or not meta.get("dynamic_scale_rblock", True)
        or "strict_reduction_rblock" in meta
        or math.prod(lengths.values()) <= 64
        or registers <= card.registers_per_sm // card.threads_per_sm
    ):
        return None
    resident = max(card.registers_per_sm // (registers * WARP_SIZE * config.num_warps), 1)
    rows = 1 if meta.get("no_x_dim") else kernel.size_hints.get("x", 1)
    if -(-rows // config.blocks.get("XBLOCK", 1)) <= resident * (card.sms or 1):
        return None
    longest = max(lengths, key=lengths.__getitem__)
    half = lengths[longest] // 2
    return with_blocks(config, **{longest: half}) if half >= (positive(meta.get("min_rblock")) or 1) else None


def unpipelined_config(kernel: Kernel, release: Release, config: LaunchConfig) -> LaunchConfig | None:
    """What Inductor falls back to from torch 2.13, when `config` was the last candidate and none fitted."""
    if not inductor_meta(kernel).get("dynamic_disable_pipelining", True) or release.newest < (2, 13):
        return None
    plain = with_blocks(config, NUM_STAGES=1) if "NUM_STAGES" in config.blocks else config
    plain = replace(plain, num_stages=1)
    return None if plain == config else plain


def tile_shape(kernel: Kernel, config: LaunchConfig) -> dict[str, int]:
    """The block size along each axis, whether the config or the body sets it."""
    blocks = {**config.blocks, **kernel.constants}
    shape = {name: size for name, size in blocks.items() if name.endswith("BLOCK")}
    if "R0_BLOCK" in shape:
        shape.pop("RBLOCK", None)  # from torch 2.7, only the product of the others
    return shape


def describe(config: LaunchConfig) -> str:
    """`config` as people write it: "XBLOCK=2, 8 warps"."""
    shown = {name: size for name, size in config.blocks.items() if name != "RSPLIT_SIZE"}
    parts = [f"{name}={size}" for name, size in shown.items() if (name, size) != ("NUM_STAGES", 1)]
    parts.append(f"{config.num_warps} warp{'s' * (config.num_warps != 1)}")
    if config.num_stages != 1:
        parts.append(f"{config.num_stages} stages")
    return ", ".join([*parts, *(f"{name}={value}" for name, value in config.options.items())])


def _request(kernel: Kernel, version: Version, card: Card | None) -> ConfigRequest:
    device = card.as_device() if card else kernel.device
    hint = kernel.options.get("reduction_hint")
    return ConfigRequest(
        version,
        hints=sizes(kernel.size_hints),
        meta=inductor_meta(kernel) or triton_meta(kernel),  # one table held both up to 2.1
        cc=positive(device.cc) if device else None,
        sms=positive(device.multi_processor_count) if device else None,
        reduction_hint=hint if isinstance(hint, str) else None,
        square=kernel.options.get("tile_hint") == "SQUARE",
        min_elements_per_thread=positive(kernel.options.get("min_elem_per_thread")) or 0,
        dynamic_sizes=sum("ks" in parameter.name for parameter in kernel.parameters),
        native_matmul=bool(triton_meta(kernel).get("native_matmul")),
    )


def _stated(kernel: Kernel) -> list[LaunchConfig] | None:
    """The configs of a decorator that does not look at sizes; None for any other."""
    options = kernel.options
    if tuned := table(options.get(TUNED_CONFIG)):
        return [_written(tuned)]
    if kernel.heuristic == "template":
        warps, stages = positive(options.get("num_warps")), positive(options.get("num_stages"))
        more = _compiler_options({**options, "ctas_per_cga": triton_meta(kernel).get("ctas_per_cga")})
        return [LaunchConfig({}, warps, stages or 1, more)] if warps else []
    if kernel.heuristic == "foreach":
        if warps := positive(options.get("num_warps")):
            return [LaunchConfig({}, warps)]
        searches = any(map(inductor_meta(kernel).get, ("max_autotune", "max_autotune_pointwise")))
        return [LaunchConfig({}, warps) for warps in ((1, 2, 4, 8) if searches else (8,))]
    if kernel.heuristic == "fixed_config":
        return [_written(options["config"])] if isinstance(options.get("config"), Mapping) else []
    if kernel.heuristic == "user_autotune":
        if options.get("configs") is None:
            return []
        return [_written(table(config)) for config in items(options["configs"]) or ({},)]
    return None


def _written(config: Mapping[str, Any]) -> LaunchConfig:
    """A config as Inductor writes it down. What it leaves out has Triton's default."""
    arguments = table(config["kwargs"]) if "kwargs" in config else config
    blocks = {
        name: value
        for name, value in arguments.items()
        if isinstance(name, str) and isinstance(value, int) and name not in _LAUNCH_OPTIONS
    }
    warps, stages = positive(config.get("num_warps")) or 4, positive(config.get("num_stages")) or 3
    return LaunchConfig(blocks, warps, stages, _compiler_options(config))


def _compiler_options(given: Mapping[str, Any]) -> dict[str, Any]:
    stated = {name: positive(given.get(name)) for name in _COMPILER_OPTIONS}
    cluster = tuple(filter(positive, items(given.get("ctas_per_cga"))))
    return {name: value for name, value in {**stated, "ctas_per_cga": cluster}.items() if value}
