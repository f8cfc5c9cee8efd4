"""Matches the graphs, kernels and findings of two dumps."""
