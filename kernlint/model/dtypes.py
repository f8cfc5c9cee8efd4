"""Element types, under torch's names."""

ITEM_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8", "float4_e2m1fn_x2", "float8_e8m0fnu"), 1),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32", "complex32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64", "complex64"), 8),
    "complex128": 16,
}
HALF_PRECISION = frozenset({"float16", "bfloat16"})


def item_bytes(dtype: str | None) -> int | None:
    return ITEM_BYTES.get(dtype or "")


def is_float(dtype: str | None) -> bool:
    return dtype is not None and "float" in dtype
