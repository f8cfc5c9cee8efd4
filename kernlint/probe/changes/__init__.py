"""A change to what torch.compile generates, and one module for each kind of edit that it may hold.

kernlint and the probe both use this package, so it imports torch only when a change is installed.
"""
