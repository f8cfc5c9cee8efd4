"""Written by benchmarks/registers/fit.py."""

from kernlint.analysis.registers.constants import Calibration, GivingUp, RegisterConstants

FITTED = Calibration(
    mix_order=RegisterConstants(
        weights={
            "base": 14.89,
            "accumulator": 0.84,
            "working": 0.71,
            "long_function": 0.95,
            "waiting": 0.52,
            "unavoidable": 0.74,
            "in_order": 1.18,
            "short_function": 0.11,
        },
        spread=1.45,
        slack={
            "demand": 0.84,
            "in_flight": 0.07,
            "access": 0.32,
            "loop": 4.51,
        },
        power=1.05,
    ),
    other=RegisterConstants(
        weights={
            "base": 8.0,
            "accumulator": 1.05,
            "working": 0.79,
            "long_function": 0.71,
            "address": 0.97,
            "random": 1.64,
            "loop_operation": 0.07,
        },
        spread=1.92,
        slack={
            "demand": 2.3,
            "in_flight": 0.92,
            "access": 1.96,
            "loop": 19.04,
        },
        power=0.8,
    ),
)
GIVING_UP = GivingUp(
    bias=-7.8,
    weights={"tile": 3.53, "accumulator": 5.02, "working": 3.31},
    words=2.2,
)
