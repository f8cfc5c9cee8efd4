"""Written by benchmarks/registers/fit.py."""

from kernlint.analysis.registers.constants import Calibration, Constants

FITTED = Calibration(
    mix_order=Constants(
        weights={
            "base": 12.08,
            "accumulator": 0.96,
            "loaded": 0.72,
            "computed": 0.75,
            "unavoidable": 0.61,
            "long_function": 0.43,
            "row_exchange": 1.27,
        },
        spread=1.44,
        slack={
            "demand": 0.97,
            "in_flight": 0.09,
            "access": 0.32,
            "loop": 5.57,
        },
        power=1.02,
    ),
    other=Constants(
        weights={
            "base": 8.0,
            "accumulator": 1.46,
            "loaded": 0.71,
            "computed": 0.51,
            "unavoidable": 0.03,
            "long_function": 0.48,
            "address": 0.95,
            "random": 1.92,
            "bounds_check": 0.33,
        },
        spread=1.56,
        slack={
            "demand": 1.32,
            "in_flight": 0.36,
            "access": 1.4,
            "loop": 10.16,
        },
        power=0.91,
    ),
)
