"""Writes a change into a user's Python file, and leaves every other byte as it is."""
