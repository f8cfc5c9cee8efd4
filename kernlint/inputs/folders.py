"""Which files of a folder or an archive are worth reading, and what their paths say about them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kernlint.inputs.trace import compile_id
from kernlint.model.source import SourceModule

_OTHER_TOOLS = {".git", ".hg", "__pycache__", "node_modules", "site-packages", "__MACOSX"}
# What compilers and training leave beside generated code, often in great numbers or sizes.
_NEVER_CODE = (
    *".so .o .a .cubin .hsaco .spv .ptx .amdgcn .llir .ttir .ttgir .source .best_config .lock .pyc".split(),
    *".pt .pth .ckpt .safetensors .bin .npy .npz .whl .sarif .parquet .arrow .png .jpg .svg".split(),
)


def natural_order(path: str) -> list[tuple[int, str]]:
    """Sorts `model__2` before `model__10`."""
    return [(int(number or -1), text) for number, text in re.findall(r"([0-9]{0,18})([^0-9]*)", path)]


def is_worth_reading(relative_path: str) -> bool:
    *folders, name = relative_path.replace(os.sep, "/").split("/")
    if name.endswith(".html"):
        return name.startswith("inductor_")  # other pages, tlparse's or a report, only quote the code
    return not name.endswith(_NEVER_CODE) and _OTHER_TOOLS.isdisjoint(folders)


def walk(root: str, is_unit: Callable[[str], bool], on_error: Callable[[OSError], None]) -> Iterator[str]:
    """Regular files under `root`, and folders that are read as a unit. Links are followed once."""
    seen = {os.path.realpath(root)}
    pending = [root]
    while pending:
        folder = pending.pop()
        if is_unit(folder):
            yield folder
            continue
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: natural_order(entry.name))
        except OSError as error:
            on_error(error)
            continue
        if folder != root and any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        folders = []
        for entry in entries:
            if os.path.isfile(entry.path):
                if is_worth_reading(entry.name):
                    yield entry.path
            elif os.path.isdir(entry.path) and entry.name not in _OTHER_TOOLS:
                place = os.path.realpath(entry.path)
                if place not in seen and not _is_above(place, root):
                    seen.add(place)
                    folders.append(entry.path)
        pending += reversed(folders)


def _is_above(place: str, root: str) -> bool:
    """A link to a parent is a loop, and would bring in files that the user did not give."""
    return os.path.realpath(root).startswith(os.path.join(place, ""))


def with_ids_from_path(module: SourceModule, relative_path: str) -> SourceModule:
    """vLLM and tlparse name folders after the rank; tlparse names others after the compile id."""
    path = "/" + relative_path.replace(os.sep, "/")
    if not module.ranks and (ranks := re.findall(r"/rank_?([0-9]{1,9})(?![0-9])", path)):
        module = replace(module, ranks=(int(ranks[-1]),))
    ids = re.search(r"/(?:-_|([0-9]+)_)?([0-9]+)_([0-9]+)_[0-9]+/inductor_[^/]*$", path)
    if ids and module.compile_id is None:
        module = replace(module, compile_id=compile_id(*ids.groups()))
    return module
