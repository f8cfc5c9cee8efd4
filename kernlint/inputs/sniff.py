"""Telling generated code from code that people wrote. The hook's fast path: import nothing here."""

import os
import re

# One of these is in any generated module, and in any log of one.
_MENTIONS = (b"output_code", b"async_compile", b"triton_", b"inductor")
_PACKED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18", b"BZh", b"PK\x03\x04")
_SNIFFED_BYTES = 4 << 20

# 2.0 to 2.2 import the decorators by name.
DECORATOR = (
    r"@(?:triton_heuristics\.\w+|pointwise|reduction|persistent_reduction|template|foreach|user_autotune)\("
)
# Generated code has these at the start of a line. Code that generates it has them indented or quoted.
_GENERATED = (
    r"(?m)^(?:# AOT ID: \["
    r"|async_compile\.wait\(globals\(\)\)"
    r"|from ctypes import c_void_p, c_long.*\n(?:.*\n){0,60}?async_compile = AsyncCompile\(\)"
    r"|(?:\w+ = )?async_compile\.(?:triton|cpp|cpp_pybinding)\(.*'''"
    rf"|{DECORATOR}(?:.*\n){{0,12}}?.*meta=\{{"
    r"|''', device_str="
    r"|def triton_(?:poi|red|per|tem|for|spl|unk)_fused"
    r"|r?\"\"\"\s*Compile-time auto-tuning block"
    r"|from torch\._inductor\.codecache import CppWrapperCodeCache"
    r")"
)
_LOGGED = r"(?m)^[^'\"#\n]{0,500}(?:\[__output_code\]|__output_code: ?\[?[A-Z]|Output code: *$)"


def may_hold_generated_code(path: str | os.PathLike[str]) -> bool:
    """False only if reading `path` in full would find nothing. Anything unreadable is left to the reader."""
    try:
        if not os.path.isfile(path):
            return True
        with open(path, "rb") as file:
            data = file.read(_SNIFFED_BYTES)
    except OSError:
        return True
    if len(data) == _SNIFFED_BYTES or data.startswith(_PACKED) or b"\0" in data:
        return True
    if not any(mention in data for mention in _MENTIONS):
        return False
    if not os.fspath(path).endswith((".py", ".pyi")):
        return True
    text = data.decode("utf-8-sig", errors="ignore").replace("\r\n", "\n").replace("\r", "\n")
    return is_generated_python(text) or is_saved_log(text)


def is_generated_python(text: str) -> bool:
    return _found_outside_strings(_GENERATED, text)


def is_saved_log(text: str) -> bool:
    """Whether a file with a source file's name is really a log, as after `2> output_code.py`."""
    return ("__output_code" in text or "Output code:" in text) and _found_outside_strings(_LOGGED, text)


def is_generated_cpp(text: str) -> bool:
    """Whether this is a wrapper from AOTInductor or cpp_wrapper, or a file of its Triton kernels."""
    if re.search(r"(?m)^(?:void )?(?:AOTInductorModel::run_impl|inductor_entry_impl)\(", text):
        return True
    return re.search(r"(?m)^(?:// (?:\w+ = )?| */\*\n *)async_compile\.triton\('", text) is not None


def is_wrapper(text: str) -> bool:
    return "async_compile" in text or "AOTInductorModel" in text or "# AOT ID" in text[:100]


def has_head(text: str) -> bool:
    return "async_compile = AsyncCompile()" in text or text.lstrip().startswith(("# AOT ID", "from ctypes"))


def has_tail(text: str) -> bool:
    return "compiled_module_main(" in text[-1000:] or "print_performance(lambda: call(" in text[-100_000:]


def _found_outside_strings(pattern: str, text: str) -> bool:
    """A test that quotes a dump in a string is not a dump."""
    match = re.search(pattern, text)
    if match is None:
        return False
    before = text[: match.start()]
    return before.count('"""') % 2 == 0 and before.count("'''") % 2 == 0
