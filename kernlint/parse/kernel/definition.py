"""One kernel's text to a `Kernel`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernlint.cache import digest
from kernlint.inductor.decorator import Decorator
from kernlint.model.device import Device
from kernlint.model.kernel import Kernel, KernelKind, Parameter
from kernlint.model.source import Location
from kernlint.parse import tree
from kernlint.parse.kernel.body import BodyLowering
from kernlint.parse.kernel.triton_types import dtype_named
from kernlint.parse.syntax import Syntax
from kernlint.parse.tree import Statement, UnreadableError

# What differs between two copies of one kernel.
_INCIDENTAL = re.compile(
    r"""filename=.*|['"](?:kernel_name|backend_hash)['"]: ['"][^'"]*['"]|index=\d+|['"]device['"]: \d+"""
    r"|triton_[a-z]{3}_fused\w*"
)
_POINTER = re.compile(r"(?:\*k?|tensordesc<|nvTmaDesc)(\w*)")  # with the type of its elements
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import ([\w.]+) as (\w+)", re.M)
_CPP_SIGNATURE = re.compile(r'extern "C"[^{};]{0,200}?\bvoid\s+\w+\(([^)]*)\)')
_CPP_TYPES = {
    **{"float": "float32", "double": "float64", "long": "int64", "int": "int32", "bool": "bool"},
    **{"half": "float16", "Half": "float16", "bfloat16": "bfloat16", "BFloat16": "bfloat16"},
}
_LOAD = re.compile(r"\.(?:load|load_tensor_descriptor|_experimental_descriptor_load)\(")


def kernel_digest(source: str) -> str:
    return digest(_INCIDENTAL.sub("", source))


def parse_kernel(source: str, language: str, syntax: Syntax) -> Kernel | str:
    """A kernel with no name or place, since those differ between its copies; or why it cannot be read."""
    kernel = Kernel("", "unknown", Location("", 0), kernel_digest(source), source, ())
    if language.startswith("cpp"):
        signature = next(iter(_CPP_SIGNATURE.findall(source)), "")
        parameters = tuple(_cpp_parameter(text) for text in signature.split(",") if re.search(r"\w", text))
        return replace(kernel, kind="cpp", device=Device("cpu"), parameters=parameters, opaque="it is C++")
    if language != "triton":
        return replace(kernel, opaque=f"it is compiled by async_compile.{language}")
    try:
        return _triton_kernel(kernel, syntax)
    except UnreadableError as error:
        return str(error)
    except RecursionError:
        return "it nests too deeply"


def _cpp_parameter(text: str) -> Parameter:
    *kinds, name = re.findall(r"\w+", text)
    dtypes = (_CPP_TYPES.get(kind) or dtype_named(kind.removesuffix("_t")) for kind in kinds)
    return Parameter(name, "pointer" if "*" in text else "scalar", next(filter(None, dtypes), None))


def _triton_kernel(kernel: Kernel, syntax: Syntax) -> Kernel:
    statements = syntax.parse(kernel.source)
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
    names = tree.parameters_of(function)
    decorator = Decorator(heuristic, options, names)
    parameters = tuple(_parameters(names, set(tree.target_names(function.targets)), decorator))
    body = BodyLowering(parameters, decorator, _outside(kernel.source, functions))
    body.lower_module(statements)
    has_effect = any(op.opcode.startswith(("store", "atomic", "device_assert")) for op in body.ops)
    if decorator.generated and body.opaque is None and not has_effect:
        raise UnreadableError("it stores nothing, so its text must be cut off")
    return replace(
        kernel,
        kind=_kind(decorator, body),
        function=tree.name_of(function),
        heuristic=heuristic,
        options=options,
        size_hints=decorator.size_hints,
        device=decorator.device,
        parameters=parameters,
        constants=body.constants,
        ops=tuple(body.ops),
        loops=tuple(sorted(body.loops, key=lambda loop: loop.id)),
        accesses=tuple(body.accesses),
        variables=body.variables,
        reductions=tuple(body.reductions),
        accumulators=tuple(body.accumulators),
        load_count=len(_LOAD.findall(re.sub(r"#.*", "", kernel.source))),
        opaque=body.opaque,
    )


def _outside(source: str, functions: list[Statement]) -> dict[str, str]:
    """The functions beside a kernel and what it imports from Triton, each with its full path."""
    imported = {alias: f"{package}.{name}".lstrip(".") for package, name, alias in _IMPORT.findall(source)}
    return {name: name for name in map(tree.name_of, functions)} | imported


def _decorator(statements: tuple[Statement, ...]) -> tuple[str | None, dict[str, Any]]:
    for statement in reversed(statements[:-1]):
        if statement.kind != "decorator":
            break
        call = statement.value
        path = tree.dotted(call.function) if isinstance(call, tree.Invoke) else None
        if isinstance(call, tree.Invoke) and path and not path.startswith("triton."):
            return path.rpartition(".")[2], {key: tree.plain(value) for key, value in call.kwargs.items()}
    return None, {}


def _kind(decorator: Decorator, body: BodyLowering) -> KernelKind:
    loops = {loop.kind for loop in body.loops}
    if "rsplit" in loops:
        return "mix_order"
    if "reduction" in loops:
        return decorator.kind or "reduction"
    return decorator.kind or ("persistent_reduction" if body.reductions else "pointwise")


def _parameters(names: list[str], constexprs: set[str], decorator: Decorator) -> Iterator[Parameter]:
    aligned = decorator.aligned_positions
    for position, name in enumerate(names):
        spelling = str(decorator.signature.get(name, ""))
        if name in constexprs:
            yield Parameter(name, "constexpr", None)
        elif pointer := _POINTER.match(spelling):
            yield Parameter(name, "pointer", dtype_named(pointer[1]), position in aligned)
        else:
            # Triton turns an integer argument that equals 1 into a constant.
            dtype = "int32" if spelling in ("constexpr", "") else dtype_named(spelling)
            yield Parameter(name, "scalar", dtype, position in aligned)
