"""`launch_configs=`: give a generated kernel one launch config, by rewriting its decorator.

The config then travels with the source: compile workers need no patch, and every cache that is keyed
on a kernel's source keeps the pinned kernel apart from the plain one.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from .edit import Edit, FixError, Installer, state, table
from .internals import failsafe, find, warn_once, wrapping

HEURISTICS = ("pointwise", "reduction", "persistent_reduction")
# Inductor names a kernel after the heuristic that it finds in the text, which this comment keeps there.
_NOTE = "# kernlint.apply chose this config in place of "
_DECORATOR = re.compile(
    rf"^(?:{_NOTE}@triton_heuristics\.(?P<replaced>\w+)\n)?"
    r"@(?P<call>triton_heuristics\.(?P<heuristic>\w+)\(\n.*?^\))\n"
    r"(?=@triton\.jit\ndef [^(\n]+(?P<parameters>\(.*?\)):$)",
    re.MULTILINE | re.DOTALL,
)
_KEPT = ("filename", "triton_meta", "inductor_meta")
_KERNEL = re.compile(r"^@triton\.jit\ndef [^(\n]+(\(.*\n(?:(?:[ \t].*)?\n)*)", re.MULTILINE)

# Inductor leaves out a mask where a size is a multiple of these, so a larger block would overrun it.
_LARGEST = {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "num_warps": 32}
_LARGEST |= {"RBLOCK": 65536, "R0_BLOCK": 65536, "R1_BLOCK": 32768}
_MOST_STAGES = {"NUM_STAGES": 16, "num_stages": 16}


class PinnedConfig(Edit):
    """The target is a `kernel_key`, and the value a table such as {"XBLOCK": 2, "num_warps": 8}."""

    keyword = "launch_configs"
    names_a_kernel = True
    unmatched_advice = (
        "A kernel's key changes with the model, its shapes and torch; run `kernlint fix` on a new dump"
    )

    @classmethod
    def parse(cls, given: Any) -> list[Edit]:
        for key, config in table(given, cls.keyword).items():
            if not re.fullmatch("[0-9a-f]{16}", key):
                raise FixError(f"{key!r} is not a kernel key; `kernlint fix` prints them")
            if problem := config_problem(config):
                raise FixError(f"the launch config for kernel {key} {problem}")
        return [cls(key, dict(config)) for key, config in given.items()]

    @classmethod
    def describe(cls, edits: Sequence[Edit]) -> str:
        configs = {" ".join(f"{name}={value}" for name, value in edit.value.items()) for edit in edits}
        # Several configs are too long to list, and a checksum keeps two such changes apart.
        checksum = zlib.crc32(repr(sorted(cls.dump(edits).items())).encode()) % 0x10000
        what = configs.pop() if len(configs) == 1 else f"launch configs #{checksum:04x}"
        return f"{what} for {len(edits)} kernel{'s' * (len(edits) > 1)}"

    @classmethod
    def installers(cls, edits: Sequence[Edit]) -> list[Installer]:
        find("torch._inductor.runtime.triton_heuristics:fixed_config", "config", *_KEPT)
        define = "torch._inductor.codegen.triton:TritonScheduling.define_kernel"
        return [wrapping(define, "self src_code", _define_kernel)]


def kernel_key(source: str) -> str | None:
    """A kernel's name in a fix: a hash of its parameters and body, whatever its number, path or decorator."""
    functions = _KERNEL.findall(source + "\n")
    if not functions:
        return None
    # Helpers are renamed, and backslashes doubled, on the way into some wrappers.
    text = re.sub(r"#.*|\\|(?<=_triton_helper_fn)\w*", "", functions[-1])
    return hashlib.sha256("".join(text.split()).encode(errors="replace")).hexdigest()[:16]


def config_problem(config: Any) -> str | None:
    """Why no kernel could be launched with it."""
    if not isinstance(config, Mapping) or "num_warps" not in config:
        return "must be a table of block sizes and num_warps"
    limits = _LARGEST | _MOST_STAGES
    for name, value in config.items():
        if name not in limits:
            return f"names {name!r}, which is not one of {', '.join(limits)}"
        if type(value) is not int or not 1 <= value <= limits[name]:
            return f"has {name}={value!r}; it must be a whole number from 1 to {limits[name]}"
        if name in _LARGEST and value & (value - 1):
            return f"has {name}={value}; it must be a power of two"
    return None


def _define_kernel(original: Any, scheduling: Any, src_code: str, *args: Any, **kwargs: Any) -> Any:
    source = _with_config(src_code) if PinnedConfig.in_force() else None
    return original(scheduling, source or src_code, *args, **kwargs)


@failsafe
def _with_config(source: str) -> str:
    key = kernel_key(source)
    for edit in (edit for edit in PinnedConfig.in_force() if edit.target == key):
        try:
            source = pin_config(source, edit.value)
            edit.count_match()
        except FixError as error:
            state.matches.refused[edit.name] = str(error)
            warn_once(f"kernlint.apply left kernel {key} as it was: {error}")
    return source


def pin_config(source: str, config: Mapping[str, int]) -> str:
    """`source` with Inductor's `fixed_config` in place of its heuristic. FixError if that is unsafe."""
    match = _DECORATOR.search(source)
    heuristic = match and (match["replaced"] or match["heuristic"])
    if match is None or heuristic not in HEURISTICS:
        raise FixError("it is not a plain pointwise or reduction kernel")
    call: Any = ast.parse(match["call"], mode="eval").body
    arguments = {keyword.arg: keyword.value for keyword in call.keywords}
    if not all(name in arguments for name in _KEPT):
        raise FixError("its decorator has a form that kernlint does not know")
    blocks = re.findall(r"(\w+) ?: tl\.constexpr", match["parameters"])
    meta = _literals(arguments["inductor_meta"])
    stated = {"XBLOCK": meta.get("min_xblock"), "R0_BLOCK": meta.get("min_rblock")}
    least = {name: size for name, size in stated.items() if size} | (meta.get("tma_min_block_sizes") or {})
    complete = fit_config(config, blocks, meta.get("RSPLIT_SIZE"), least)
    lines = [
        f"{_NOTE}@triton_heuristics.{heuristic}",
        "@triton_heuristics.fixed_config(",
        f"    config={complete!r},",
        *(f"    {name}={ast.get_source_segment(match['call'], arguments[name])}," for name in _KEPT),
        ")\n",
    ]
    return source[: match.start()] + "\n".join(lines) + source[match.end() :]


def fit_config(
    config: Mapping[str, int], blocks: list[str], split: int | None, least: Mapping[str, int]
) -> dict[str, int]:
    """A value for each of a kernel's `blocks`, held against its split size and its least blocks."""
    values = {"NUM_STAGES": 1, "num_stages": 1, **config}
    # The wrapper sizes the workspace by the split, so that is never ours to choose.
    if split:
        values["RSPLIT_SIZE"] = split
        if split % values.get("XBLOCK", 1):
            raise FixError(f"XBLOCK={values['XBLOCK']} does not divide its split size, {split}")
    if missing := [name for name in blocks if name not in values]:
        raise FixError(f"the config gives no {', '.join(missing)}")
    for name, size in least.items():
        if name in blocks and values[name] < size:
            raise FixError(f"it needs {name} of at least {size}")
    return {name: values[name] for name in (*blocks, "num_warps", "num_stages")}


def _literals(display: ast.expr) -> dict[str, Any]:
    """The entries of a dict display that are plain data."""
    entries = {}
    for key, value in zip(display.keys, display.values, strict=True) if isinstance(display, ast.Dict) else ():
        with contextlib.suppress(ValueError):
            entries[getattr(key, "value", "")] = ast.literal_eval(value)
    return entries
