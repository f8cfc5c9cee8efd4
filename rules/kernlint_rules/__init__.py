"""The built-in rules, one a file. A rule's module docstring is its page."""
