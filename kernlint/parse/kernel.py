"""One kernel's text to a `Kernel`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from kernlint.cache import digest
from kernlint.model.device import Device
from kernlint.model.kernel import Kernel, KernelKind, Parameter
from kernlint.model.source import Location
from kernlint.parse import tree
from kernlint.parse.body import Body
from kernlint.parse.syntax import Syntax
from kernlint.parse.tree import Statement, UnreadableError
from kernlint.parse.triton_types import dtype_named

_KINDS: dict[str, KernelKind] = {
    "pointwise": "pointwise",
    "reduction": "reduction",
    "persistent_reduction": "persistent_reduction",
    "split_scan": "split_scan",
    "foreach": "foreach",
    "template": "template",
    "user_autotune": "user",
}
# What differs between two copies of one kernel.
_INCIDENTAL = re.compile(
    r"filename=.*|'(?:kernel_name|backend_hash)': '[^']*'|index=\d+|'device': \d+|triton_[a-z]{3}_fused\w*"
)
_CPP_SIGNATURE = re.compile(r'extern "C"[^(){};]{0,200}?\bvoid\s+\w+\(([^)]*)\)')
_CPP_TYPES = {
    **{"float": "float32", "double": "float64", "long": "int64", "int": "int32", "bool": "bool"},
    **{"half": "float16", "Half": "float16", "bfloat16": "bfloat16", "BFloat16": "bfloat16"},
}
_NOWHERE = Location("", 0)


def kernel_digest(source: str) -> str:
    return digest(_INCIDENTAL.sub("", source))


def parse_kernel(source: str, language: str, syntax: Syntax) -> Kernel:
    """A kernel with no name or place yet: those differ between its copies."""
    if language == "triton":
        return _triton_kernel(source, syntax)
    signature = _CPP_SIGNATURE.search(source) if language.startswith("cpp") else None
    if signature is None:
        opaque = f"it is compiled by async_compile.{language}"
        return Kernel("", "unknown", _NOWHERE, kernel_digest(source), source, (), opaque=opaque)
    parameters = tuple(_cpp_parameter(text) for text in signature[1].split(",") if re.search(r"\w", text))
    return Kernel(
        *("", "cpp", _NOWHERE, kernel_digest(source), source, ()),
        device=Device("cpu"),
        parameters=parameters,
        opaque="it is C++",
    )


def _cpp_parameter(text: str) -> Parameter:
    *kinds, name = re.findall(r"\w+", text)
    dtypes = (_CPP_TYPES.get(kind) or dtype_named(kind.removesuffix("_t")) for kind in kinds)
    return Parameter(name, "pointer" if "*" in text else "scalar", next(filter(None, dtypes), None))


def _triton_kernel(source: str, syntax: Syntax) -> Kernel:
    statements = syntax.parse(source)
    for statement in tree.walk(statements):
        if statement.kind == "unreadable":
            raise UnreadableError(
                f"line {statement.line + 1} of it cannot be read: {tree.plain(statement.value)}"
            )
    functions = [s for s in statements if s.kind == "def"]
    if not functions or not functions[-1].body or statements[-1] is not functions[-1]:
        raise UnreadableError("its function is missing or incomplete")
    function = functions[-1]
    heuristic, options = _decorator(statements)
    meta = _table(options.get("triton_meta") or options.get("meta"))
    parameters = _parameters(function, meta)
    generated = heuristic not in (None, "template", "user_autotune")
    body = Body(parameters, _fixed_arguments(parameters, meta), set(map(_name_of, functions)), generated)
    body.lower(function.body)
    if (
        generated
        and body.opaque is None
        and not any(op.opcode.startswith(("store", "atomic", "device_assert")) for op in body.ops)
    ):
        raise UnreadableError("it stores nothing, so its text must be cut off")
    return Kernel(
        *("", _kind(heuristic, options, body), _NOWHERE, kernel_digest(source), source, ()),
        function=_name_of(function),
        heuristic=heuristic,
        options=options,
        size_hints=_size_hints(options.get("size_hints"), heuristic),
        device=_device(meta),
        parameters=parameters,
        constants=body.constants,
        ops=tuple(body.ops),
        loops=tuple(sorted(body.loops, key=lambda loop: loop.id)),
        accesses=tuple(body.accesses),
        variables=body.variables,
        reductions=tuple(body.reductions),
        accumulators=tuple(body.accumulators),
        load_count=len(re.findall(r"\btl\.load\(", re.sub(r"#.*", "", source))),
        opaque=body.opaque,
    )


def _name_of(function: Statement) -> str:
    assert isinstance(function.value, tree.Invoke)
    return tree.dotted(function.value.function) or ""


def _table(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, dict) else {}


def _decorator(statements: tuple[Statement, ...]) -> tuple[str | None, dict[str, Any]]:
    for statement in reversed(statements[:-1]):
        if statement.kind != "decorator":
            break
        call = statement.value
        path = tree.dotted(call.function) if isinstance(call, tree.Invoke) else None
        if isinstance(call, tree.Invoke) and path and not path.startswith("triton."):
            return path.rpartition(".")[2], {key: tree.plain(value) for key, value in call.kwargs.items()}
    return None, {}


def _kind(heuristic: str | None, options: Mapping[str, Any], body: Body) -> KernelKind:
    inductor_meta = _table(options.get("inductor_meta"))
    if any(loop.kind == "rsplit" for loop in body.loops):
        return "mix_order"
    if "combo_grid_meta" in inductor_meta:
        return "foreach"
    if heuristic in ("cooperative_reduction", "fixed_config"):
        if any(loop.kind == "reduction" for loop in body.loops):
            return "reduction"
        return "persistent_reduction" if body.reductions else "pointwise"
    return "user" if heuristic is None else _KINDS.get(heuristic, "unknown")


def _parameters(function: Statement, meta: Mapping[Any, Any]) -> tuple[Parameter, ...]:
    assert isinstance(function.value, tree.Invoke)
    signature, aligned = _table(meta.get("signature")), _aligned_positions(meta)
    constexprs = set(tree.target_names(function.targets))
    parameters = []
    for position, name in enumerate(tree.target_names(function.value.args)):
        spelling = str(signature.get(name, signature.get(position, "")))
        if name in constexprs:
            parameters.append(Parameter(name, "constexpr", None))
        elif spelling.startswith("*"):
            parameters.append(
                Parameter(name, "pointer", dtype_named(spelling.lstrip("*k")), position in aligned)
            )
        else:
            # Triton turns an integer argument that equals 1 into a constant.
            dtype = "int32" if spelling in ("constexpr", "") else dtype_named(spelling)
            parameters.append(Parameter(name, "scalar", dtype, position in aligned))
    return tuple(parameters)


def _aligned_positions(meta: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Each Triton release spells divisibility by 16 in its own way."""
    configs = meta.get("configs")
    hints = _table(configs[0]) if isinstance(configs, tuple) and configs else {}
    listed = hints.get("divisible_by_16") or _table(hints.get("arg_properties")).get("tt.divisibility")
    if isinstance(listed, tuple):
        return listed
    return tuple(
        key[0]
        for key, value in hints.items()
        if key and isinstance(key, tuple) and isinstance(value, tuple) and ("tt.divisibility", 16) in value
    )


def _fixed_arguments(parameters: tuple[Parameter, ...], meta: Mapping[Any, Any]) -> dict[str, int]:
    constants = _table(meta.get("constants"))
    values = {p.name: constants.get(p.name, constants.get(position)) for position, p in enumerate(parameters)}
    return {name: value for name, value in values.items() if isinstance(value, int)}


def _size_hints(hints: Any, heuristic: str | None) -> dict[str, int]:
    if isinstance(hints, tuple):  # up to torch 2.5 they are listed, outermost first
        axes = ("z", "y", "x") if heuristic == "pointwise" else ("y", "x", "r")
        hints = dict(zip(axes[-len(hints) :], hints, strict=False))
    return {
        axis: n for axis, n in _table(hints).items() if isinstance(axis, str) and type(n) is int and n > 0
    }


def _device(meta: Mapping[Any, Any]) -> Device | None:
    stated = _table(meta.get("device"))
    kind = stated.get("type", meta.get("device_type", "cuda" if "device" in meta else None))
    if not isinstance(kind, str):
        return None
    figures = {f.name: stated.get(f.name) for f in fields(Device) if f.name not in ("type", "cc")}
    cc = stated.get("cc")
    return Device(
        kind,
        cc if isinstance(cc, (int, str)) else None,
        **{name: value if type(value) is int and value > 0 else None for name, value in figures.items()},
    )
