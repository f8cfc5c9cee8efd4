"""AOTInductor keeps each Triton kernel in a C++ comment. This makes them Python again, line for line."""

from __future__ import annotations

import re

_DEFINITION = re.compile(
    r"(?P<margin>\s+|\s*// ?)(?:\w+ = )?(?P<call>async_compile\.triton\('(?P<name>\w+)'.*)"
)


def uncomment_kernels(text: str) -> str:
    """Kernels that the text also defines outside a comment are left as they are."""
    if "async_compile.triton(" not in text:
        return text
    defined = set(re.findall(r"(?m)^\w+ = async_compile\.triton\('(\w+)'", text))
    lines = text.split("\n")
    margin: str | None = None
    for index, line in enumerate(lines):
        if margin is not None:
            lines[index] = (
                line[len(margin) :] if line.startswith(margin) else line.removeprefix(margin.rstrip())
            )
            if lines[index].startswith("'''"):
                margin = None
        elif (match := _DEFINITION.match(line)) and match["name"] not in defined:
            margin = match["margin"]
            lines[index] = f"{match['name']} = {match['call']}"
    return "\n".join(lines)
