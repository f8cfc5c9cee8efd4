"""The recorded dumps, for the scripts in this folder."""

import json
import lzma
from pathlib import Path
from typing import Any

DUMPS = Path(__file__).parent.parent / "fixtures" / "dumps"


def dump_path(name: str) -> Path:
    plain = DUMPS / f"{name}.log"
    return plain if plain.exists() else DUMPS / f"{name}.log.xz"


def trace_path(name: str) -> Path:
    return DUMPS / f"{name}.profile.json.gz"


def truths() -> dict[str, Any]:
    """What the GPU measured, by dump."""
    paths = sorted(DUMPS.glob("*.truth.json.xz"))
    return {p.name.removesuffix(".truth.json.xz"): json.loads(lzma.decompress(p.read_bytes())) for p in paths}
