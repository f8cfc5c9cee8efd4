"""The one exception that users see."""


class KernlintError(Exception):
    """A problem that the user can fix. The message names the cause and what to do; the CLI exits 2."""
