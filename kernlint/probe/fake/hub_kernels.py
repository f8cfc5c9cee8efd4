"""transformers swaps layers for kernels from the Hugging Face Hub, which a machine with no GPU seldom has."""

from __future__ import annotations

from typing import Any

from ..capture import assumptions
from ..hooks import patch, when_imported

_LAYERS = "kernels._internals.layer.layer"


def install() -> None:
    when_imported(_LAYERS, lambda module: patch(module, "_get_layer_memoize", _or_the_plain_layer))


def _or_the_plain_layer(load: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(*args, **kwargs)
    except (ImportError, OSError, ValueError) as error:
        assumptions.assume("kernels from the Hugging Face Hub could not be loaded, so the plain layers ran")
        raise FileNotFoundError(error) from error  # on which the library falls back, if its caller allows
