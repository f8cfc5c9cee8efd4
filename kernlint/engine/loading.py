"""Generated modules to graphs: from the cache where possible, and on several cores where that pays."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernlint.analysis.source_lines import with_user_lines
from kernlint.cache import Cache, code_stamp, digest
from kernlint.model.graph import Graph
from kernlint.model.source import SourceModule

_PLAIN_TYPES = {("builtins", "range"), ("builtins", "frozenset"), ("dataclasses", "_dataclass_setstate")}


class _ModelUnpickler(pickle.Unpickler):
    """A cache may come from elsewhere, as in CI, so it can build the model's records and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _PLAIN_TYPES:
            return super().find_class(module, name)
        if module.startswith("kernlint.model.") and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not part of the model")


def load_graphs(modules: Sequence[SourceModule], use_cache: bool, workers: int) -> list[Graph]:
    cache, package = Cache("graphs", use_cache), Path(__file__).parent.parent
    stamp = code_stamp(package / name for name in ("parse", "inductor", "model"))
    keys = [_key(module, stamp) for module in modules]
    graphs = {position: graph for position, key in enumerate(keys) if (graph := _restore(cache.get(key)))}
    missing = [position for position in range(len(modules)) if position not in graphs]
    if missing:
        from kernlint.parse.batch import parse_modules

        parsed = parse_modules([modules[position] for position in missing], workers)
        for position, graph in zip(missing, parsed, strict=True):
            graphs[position] = graph
            if use_cache:
                cache.put(keys[position], pickle.dumps(replace(graph, run=None), pickle.HIGHEST_PROTOCOL))
    placed = (
        replace(graphs[position], id=f"g{position + 1}", compile_id=m.compile_id, ranks=m.ranks, run=m.run)
        for position, m in enumerate(modules)
    )
    return [with_user_lines(graph) for graph in placed]


def _key(module: SourceModule, stamp: str) -> str:
    lines = module.lines if isinstance(module.lines, range) else list(module.lines)
    run = module.run and (module.run.torch_version, module.run.inputs, module.run.other_inputs)
    return digest(stamp, module.text, module.path, repr(lines), repr(run))


def _restore(entry: bytes | None) -> Graph | None:
    try:
        graph = _ModelUnpickler(io.BytesIO(entry)).load() if entry else None
    except Exception:  # whatever is wrong with an entry, parsing again mends it
        return None
    return graph if isinstance(graph, Graph) else None
