"""When two texts are the same generated code."""

import hashlib
import re

# What differs between ranks and cache folders. Each starts with a literal, which keeps the search fast.
_INCIDENTAL = (
    r"\n    filename=.*",
    r"', index=\d+",
    r"'rank': \d+, ",
    r"'device': \d+",
    r"'backend_hash': '\w+'",
    r"_DeviceGuard\(\d+",
    r"set_device\(\d+",
    r"_stream\(\d+",
    r"stream\d+",
    r"cuda:\d+",
    r"xpu:\d+",
)
_CPP_INCIDENTAL = (r"loadKernel\(\"[^\"]*", r"device_guard\(\d+", r"stream\(\d+", r"_type_cuda, \d+")


def code_key(text: str) -> bytes:
    return hashlib.sha256(essence(text).encode(errors="replace")).digest()


def essence(text: str) -> str:
    """The code without comments, blank lines, the benchmark tail, and the device it ran on."""
    call = max(text.rfind("def call("), text.rfind("\ncall = "))
    tails = (
        text.find(tail, call)
        for tail in ("\ndef get_args(", "\ndef benchmark_compiled_module(", "\nif __name__")
    )
    text = text[: min((at for at in tails if at >= 0), default=None)]
    text = "\n".join([line for line in map(str.rstrip, text.split("\n")) if line.lstrip()[:1] not in "#"])
    for pattern in _INCIDENTAL + (_CPP_INCIDENTAL if "loadKernel(" in text else ()):
        text = re.sub(pattern, "", text)
    return text
