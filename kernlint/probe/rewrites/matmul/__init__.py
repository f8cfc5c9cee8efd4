"""Filled in by its own modules."""

from ..replacement import Matcher

MATCHERS: dict[str, Matcher] = {}
