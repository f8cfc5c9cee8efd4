"""The functions that load and store: through addresses, block pointers and tensor descriptors."""

from __future__ import annotations

from typing import Any, Literal

from kernlint.model.expr import UNKNOWN
from kernlint.model.kernel import Access
from kernlint.parse.kernel.values import (
    Emitter,
    SsaValue,
    TritonCall,
    block_shape,
    common_shape,
    items_of,
    known,
    stated_dtype,
)

_ATOMICS = "add and cas max min or xchg xor".split()


def _address(call: TritonCall, keyword: str = "pointer") -> SsaValue:
    address = call.argument(0, keyword)
    return known(address if isinstance(address, SsaValue) else None)


def _pointee(body: Emitter, address: SsaValue) -> str | None:
    return address.pointee or body.pointee.get(address.pointer or "")


def _block_pointer(call: TritonCall) -> SsaValue:
    """One address that stands for a whole block. Which elements it covers is left unknown."""
    base, stated = _address(call, "base"), call.argument(3 if "descriptor" in call.name else 4, "block_shape")
    shape = base.shape if call.name == "advance" else known(block_shape(stated))
    return call.emit((base,), "pointer", ())._replace(shape=shape, pointer=base.pointer)


def _load(call: TritonCall) -> SsaValue:
    body, address, mask = call.body, _address(call), call.argument(1, "mask")
    inputs = body.operands((address, mask, call.argument(2, "other") if mask is not None else None))
    value = body.emit("load", inputs, _pointee(body, address), common_shape(inputs[:2]))
    return _record(body, "load", value, address, mask)


def _store(call: TritonCall) -> SsaValue:
    # A descriptor takes offsets first.
    call = call._replace(args=tuple(arg for arg in call.args if items_of(arg) is None))
    body, address, mask = call.body, _address(call), call.argument(2, "mask")
    inputs = body.operands((address, call.argument(1, "value", "val"), mask))
    is_atomic = call.name.startswith("atomic_")
    value = body.emit(
        call.name if is_atomic else "store", inputs, _pointee(body, address), common_shape(inputs)
    )
    return _record(body, "atomic" if is_atomic else "store", value, address, mask)


def _record(
    body: Emitter, kind: Literal["load", "store", "atomic"], value: SsaValue, address: SsaValue, mask: Any
) -> SsaValue:
    if address.pointer is None:
        body.opaque = body.opaque or f"the address of a {kind} is not a parameter plus an offset"
    body.accesses.append(
        Access(
            kind=kind,
            op=value.op,
            pointer=address.pointer,
            index=address.expr,
            variables=tuple(body.variables[name] for name in sorted(address.variables)),
            indirect=address.from_data,
            guarded=isinstance(mask, SsaValue) and not mask.is_bounds_mask,
            dtype=value.dtype,
            shape=value.shape,
            loop=body.loop,
            line=body.line,
        )
    )
    return value._replace(from_data=True)


def _raw_descriptor_load(call: TritonCall) -> SsaValue:
    """Up to Triton 3.3 a descriptor is a plain address, and each load states its block and type."""
    shape, dtype = block_shape(call.argument(2)), stated_dtype(call.argument(3))
    address = _address(call)._replace(expr=UNKNOWN, shape=shape, pointee=dtype)
    return _load(call._replace(args=(address,), kwargs={}))


FUNCTIONS = {
    **dict.fromkeys(("load", "load_tensor_descriptor"), _load),
    **dict.fromkeys(("store", "store_tensor_descriptor", "_experimental_descriptor_store"), _store),
    **dict.fromkeys((f"atomic_{name}" for name in _ATOMICS), _store),
    **dict.fromkeys(("make_tensor_descriptor", "_experimental_make_tensor_descriptor"), _block_pointer),
    **dict.fromkeys(("make_block_ptr", "advance"), _block_pointer),
    "_experimental_descriptor_load": _raw_descriptor_load,
}
