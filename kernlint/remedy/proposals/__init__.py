"""The changes that bear on a finding, on a slow kernel's cause, or on a whole program.

Each has won on one model and lost on another, so these only propose, and `kernlint verify` chooses.
"""
