"""Written by benchmarks/registers/fit.py."""

from kernlint.analysis.registers.constants import Constants

FITTED = Constants(
    mix_order={
        "base": 23.08,
        "accumulator": 0.87,
        "loaded": 0.73,
        "computed": 0.75,
        "unavoidable": 0.51,
        "long_function": 0.33,
        "row_exchange": 0.91,
    },
    other={
        "base": 20.99,
        "accumulator": 1.45,
        "loaded": 0.62,
        "computed": 0.44,
        "unavoidable": 0.48,
        "long_function": 0.21,
        "address": 0.5,
        "condition": 0.86,
        "bounds_check": 0.06,
    },
    slack_scale=0.63,
    slack_power=1.02,
    spread=1.38,
)
