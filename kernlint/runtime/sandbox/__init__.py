"""The sandbox for every run that kernlint fakes, repeats or cuts short.

A seccomp filter makes the kernel hold each call that would change a file, or reach a socket or a process,
until `supervisor` has answered it. Namespaces would be simpler, but a default Docker container allows none.
"""
