"""Renders results for terminals, programs and browsers."""
