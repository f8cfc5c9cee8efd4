"""Records what a program compiles, for `kernlint capture`."""
