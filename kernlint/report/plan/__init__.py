"""The report of `kernlint plan`."""
