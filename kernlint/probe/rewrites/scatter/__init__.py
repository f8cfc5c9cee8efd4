"""Gradients that scatter through a shared or small index."""

from ..replacement import Matcher
from . import lookups, resizing

MATCHERS: dict[str, Matcher] = {**dict.fromkeys(lookups.OPS, lookups.match), "interpolate": resizing.match}
