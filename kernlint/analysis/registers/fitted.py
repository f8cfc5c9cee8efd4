from kernlint.analysis.registers.constants import Calibration, Constants

FITTED = Calibration(
    Constants(
        {
            "base": 14,
            "accumulator": 0.94,
            "loaded": 0.72,
            "computed": 0.72,
            "unavoidable": 0.58,
            "row_exchange": 1.08,
            "long_function": 0.37,
        },
        1.2,
        8,
        3.2,
        0,
        0.82,
    ),
    Constants(
        {
            "base": 6,
            "accumulator": 1.6,
            "loaded": 0.5,
            "computed": 0.4,
            "unavoidable": 0.3,
            "address": 1,
            "long_function": 0.45,
            "random": 2,
            "bounds_check": 0.5,
        },
        1.3,
        4,
        4.6,
        0.4,
        0.63,
    ),
)
