"""Drives the child processes that compile, capture, tune and verify."""
