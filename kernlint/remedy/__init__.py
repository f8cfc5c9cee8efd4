"""Which settings exist in which torch release, and how to write them into a program."""
