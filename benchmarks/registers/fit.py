"""Fit the register model's constants to labels.json.xz, and write them into the package.

python benchmarks/registers/fit.py
"""

import json

import numpy as np
from dataset import CARD, ROOT, load_labels, read_records
from scipy.optimize import least_squares, minimize

from kernlint.analysis.registers import (
    estimate_registers,
    may_give_up,
    pressure_of,
    rigid_words,
    slack_terms,
)
from kernlint.analysis.registers.constants import Calibration, GivingUp, RegisterConstants
from kernlint.model.config import SPILL_THRESHOLD_WORDS

OUTPUT = ROOT / "kernlint" / "analysis" / "registers" / "fitted.py"
SHARED_TERMS = ("base", "accumulator", "working", "long_function")
TERMS = {
    "mix_order": (*SHARED_TERMS, "waiting", "unavoidable", "in_order", "short_function"),
    "other": (*SHARED_TERMS, "address", "random", "loop_operation"),
}
SLACK_TERMS = ("demand", "in_flight", "access", "loop")
LEAST_BASE = 8  # no kernel compiles to fewer registers
STEEPNESS = 14  # of the verdict's loss: 10% from the threshold, the odds are four to one
SIZE_WEIGHT = 2.0


def class_of(label):
    return "mix_order" if label.kernel.kind == "mix_order" else "other"


class Table:
    """One class's labels as arrays: each term at each pressure point, and what was compiled."""

    def __init__(self, labels, names):
        self.names = names
        blocks = [self._terms(label, names) for label in labels]
        self.terms = np.vstack(blocks)
        self.starts = np.cumsum([0, *map(len, blocks[:-1])])
        slack = (slack_terms(label.kernel, label.config, 0) for label in labels)
        self.slack = np.array([[terms[name] for name in SLACK_TERMS[1:]] for terms in slack], float)
        self.program = np.array([label.program for label in labels])
        self.budget = np.array([label.budget for label in labels])
        self.registers = np.array([label.registers for label in labels])
        self.words = np.array([label.spill_words for label in labels])
        self.spills = self.words > SPILL_THRESHOLD_WORDS
        # Only these show the demand itself. With fewer registers than the budget, ptxas has given up.
        self.shows_demand = self.spills & (self.registers >= self.budget)

    @staticmethod
    def _terms(label, names):
        pressure = pressure_of(label.kernel)
        return np.array([pressure.weighted(label.config, {name: 1}) for name in names]).T

    def demand(self, weights):
        return np.maximum.reduceat(self.terms @ weights, self.starts)

    def fit(self, left_out=None):
        """The constants that suit every program but one. None may be negative."""
        chosen = self.program != left_out
        start = [16] + [0.5] * (len(self.names) - 1)
        lowest = [LEAST_BASE] + [0] * (len(self.names) - 1)
        weights = solve(lambda weights: self._demand_errors(weights, chosen), start, lowest, 2)
        demand = self.demand(weights)
        errors = np.abs(np.log(demand / (self.budget + self.words)))[chosen & self.shows_demand]
        spread = round(float(np.exp(np.quantile(errors, 0.9))), 2)
        fits = chosen & ~self.spills
        start = [1.3, 0.4, 1.4, 10, 0.9]
        *slack, power = solve(lambda values: self._assigned_errors(demand, values)[fits], start, 0, 0.1)
        named = dict(zip(self.names, weights, strict=True))
        return RegisterConstants(named, spread, dict(zip(SLACK_TERMS, slack, strict=True)), power)

    def _demand_errors(self, weights, chosen):
        """Be on the right side of the budget, near the size of a spill, and under what did not spill."""
        demand = self.demand(weights)
        threshold = self.budget + SPILL_THRESHOLD_WORDS + 0.5  # an estimate is rounded before it is judged
        margin = np.log(demand / threshold) * np.where(self.spills, 1, -1)
        verdict = np.sqrt(2 * np.logaddexp(0, -STEEPNESS * margin))
        size = SIZE_WEIGHT * np.log(demand / (self.registers + self.words))
        return np.concatenate(
            [verdict[chosen], size[chosen & self.shows_demand], np.maximum(size, 0)[chosen & ~self.spills]]
        )

    def _assigned_errors(self, demand, values):
        roomy = (values[0] * demand + self.slack @ values[1:-1]) ** values[-1]
        return np.log(np.minimum(self.budget, np.maximum(demand, roomy)) / self.registers)


def solve(errors, start, lowest, outlier_from):
    options = {"loss": "soft_l1", "f_scale": outlier_from, "x_scale": start, "ftol": 1e-5}
    return [round(float(x), 2) for x in least_squares(errors, start, bounds=(lowest, np.inf), **options).x]


def tables_of(labels):
    return {name: Table([x for x in labels if class_of(x) == name], terms) for name, terms in TERMS.items()}


def calibrate(tables, left_out=None):
    return Calibration(**{name: table.fit(left_out) for name, table in tables.items()})


def at_risk(labels):
    """The compilations that ptxas may have given up on. That of torch 2.16 seldom does."""
    older = (x for x in labels if x.torch == "2.11")
    return [x for x in older if may_give_up(x.kernel, estimate_registers(x.kernel, x.config).value, x.budget)]


def gave_up(label):
    return label.registers <= label.budget // 2


def fit_giving_up(labels):
    """A logistic regression."""
    cases = [(x, rigid_words(x.kernel, x.config)) for x in labels]
    rows = np.array([[1, *(words / x.budget for words in held.values())] for x, held in cases])
    signs = np.array([1 if gave_up(x) else -1 for x in labels])
    found = minimize(lambda w: np.logaddexp(0, -signs * (rows @ w)).sum() + 0.02 * w @ w, 0 * rows[0]).x
    words = np.mean([x.spill_words / held["working"] for x, held in cases if gave_up(x)])
    words, bias, *weights = (round(float(value), 2) for value in (words, *found))
    return GivingUp(bias, dict(zip(cases[0][1], weights, strict=True)), words)


def module_text(calibration, giving_up):
    lines = []
    for name, constants in calibration._asdict().items():
        lines.append(f"{name}=RegisterConstants(")
        for field, value in constants._asdict().items():
            if isinstance(value, dict):
                lines += [
                    f"    {field}={{",
                    *(f'        "{term}": {value[term]},' for term in value),
                    "    },",
                ]
            else:
                lines.append(f"    {field}={value},")
        lines.append("),")
    return (
        '"""Written by benchmarks/registers/fit.py."""\n\n'
        "from kernlint.analysis.registers.constants import Calibration, GivingUp, RegisterConstants\n\n"
        "FITTED = Calibration(\n"
        + "".join(f"    {line}\n" for line in lines)
        + ")\n"
        + "GIVING_UP = GivingUp(\n"
        + "".join(f"    {name}={json.dumps(value)},\n" for name, value in giving_up._asdict().items())
        + ")\n"
    )


def main():
    labels = load_labels(read_records())
    calibration = calibrate(tables_of([label for label in labels if label.cc == CARD.cc]))
    text = module_text(calibration, fit_giving_up(at_risk(labels)))
    OUTPUT.write_text(text)
    print(text)


if __name__ == "__main__":
    main()
