"""Runs the pipeline: inputs, parsing, analysis, rules."""
