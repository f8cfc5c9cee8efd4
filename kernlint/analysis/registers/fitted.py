"""Written by benchmarks/registers/fit.py."""

from kernlint.analysis.registers.constants import Calibration, Constants

FITTED = Calibration(
    mix_order=Constants(
        weights={
            "base": 13.15,
            "accumulator": 0.96,
            "loaded": 0.71,
            "computed": 0.74,
            "unavoidable": 0.6,
            "long_function": 0.41,
            "row_exchange": 1.23,
        },
        spread=1.32,
        floor=5.31,
        scale=1.26,
        overlap=0.09,
        power=0.97,
    ),
    other=Constants(
        weights={
            "base": 8.0,
            "accumulator": 1.47,
            "loaded": 0.72,
            "computed": 0.45,
            "unavoidable": 0.09,
            "long_function": 0.49,
            "address": 0.9,
            "random": 1.94,
            "bounds_check": 0.41,
        },
        spread=1.56,
        floor=0.0,
        scale=2.1,
        overlap=0.39,
        power=0.82,
    ),
)
