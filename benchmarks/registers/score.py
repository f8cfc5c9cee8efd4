"""The scoreboard in docs/measurements.md. It needs no torch.

    python benchmarks/registers/score.py

Each program is scored with constants that were fitted on the other programs.
"""

import statistics
from collections import defaultdict
from typing import NamedTuple

from dataset import CARD, Label, load_labels, read_records
from fit import at_risk, calibrate, class_of, fit_giving_up, gave_up, tables_of
from recorded import distinct_candidates, identity

from kernlint.analysis.fitting_configs import avoids_spill, fits
from kernlint.analysis.registers import assigned_registers, estimate_registers, giving_up
from kernlint.analysis.resources import resources_for, would_spill
from kernlint.analysis.spills import FAR_OVER

LOAD_LIMIT = 10
CLASSES = {"mix_order": "Mix-order", "other": "Other"}
# These had no labels when the model's terms were chosen, so they test that choice as well as the fit.
LATER_PROGRAMS = (
    "rotary_norm offset_norm hyper_connection clamped_glu factored_optimizer quantized_norm policy_loss "
    "excited_block"
).split()
SUBSETS = {
    "all": lambda label: True,
    "near the budget": lambda label: label.pick == "near",
    "Inductor's own configs": lambda label: label.pick == "default",
    "torch 2.16": lambda label: label.torch == "2.16",
    "later programs": lambda label: label.program in LATER_PROGRAMS,
}


class Guess(NamedTuple):
    label: Label
    spills: bool
    in_doubt: bool  # the two ends of the range disagree
    error: float  # of the assigned registers


def guess(label, calibration):
    demand = estimate_registers(label.kernel, label.config, calibration)
    low, value, high = (would_spill(end, label.budget) for end in (demand.low, demand.value, demand.high))
    registers = assigned_registers(demand.value, label.budget, label.kernel, label.config, calibration)
    return Guess(label, value, low != high, abs(registers / label.registers - 1))


def left_out_guesses(labels):
    tables = tables_of([label for label in labels if label.cc == CARD.cc])
    by_program = defaultdict(list)
    for label in labels:
        by_program[label.program].append(label)
    for program, own in by_program.items():
        calibration = calibrate(tables, left_out=program)
        yield from (guess(label, calibration) for label in own)


def precision_and_recall(verdicts):
    """Of (said to spill, spills) pairs."""
    hits = sum(said and real for said, real in verdicts)
    totals = (sum(pair[side] for pair in verdicts) for side in (0, 1))
    return " / ".join(f"{hits / total:.3f}" if total else "-" for total in totals)


def row(name, guesses):
    cells = (
        name,
        len(guesses),
        sum(each.label.spills for each in guesses),
        f"{statistics.median(each.error for each in guesses):.1%}",
        precision_and_recall([(each.spills, each.label.spills) for each in guesses]),
        precision_and_recall(
            [(each.label.kernel.load_count > LOAD_LIMIT, each.label.spills) for each in guesses]
        ),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def print_estimates(labels):
    guesses = list(left_out_guesses(labels))
    programs, kernels = {x.program for x in labels}, {id(x.kernel) for x in labels}
    print(f"{len(labels)} configs of {len(kernels)} distinct kernels from {len(programs)} programs\n")
    print("| Kernels, configs | Cases | Spills | Median register error | Estimate | More than 10 loads |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, title in CLASSES.items():
        own = [each for each in guesses if class_of(each.label) == name]
        fitted_card = [each for each in own if each.label.cc == CARD.cc]
        for subset, holds in SUBSETS.items():
            print(row(f"{title}, {subset}", [each for each in fitted_card if holds(each.label)]))
        for cc in sorted({each.label.cc for each in own} - {CARD.cc}):
            print(row(f"{title}, capability {cc / 10}", [each for each in own if each.label.cc == cc]))
    for in_doubt in (False, True):
        chosen = [each for each in guesses if each.in_doubt == in_doubt]
        wrong = sum(each.spills != each.label.spills for each in chosen)
        print(f"\nRange {'across' if in_doubt else 'clear of'} the threshold: {wrong} wrong of {len(chosen)}")


def print_surrenders(labels):
    far = [x for x in labels if estimate_registers(x.kernel, x.config).value > FAR_OVER * x.budget]
    count = sum(x.spills and x.registers < x.budget for x in far)
    print(f"\nOver {FAR_OVER} times the budget: ptxas gave up on {count} of {len(far)}")
    cases = at_risk(labels)
    programs = {x.program for x in cases}
    fits = {program: fit_giving_up([x for x in cases if x.program != program]) for program in programs}
    chances = [
        (giving_up(x.kernel, resources_for(x.kernel, x.config, CARD), fits[x.program])[0], x) for x in cases
    ]
    for low, high in ((0, 0.1), (0.1, 0.3), (0.3, 0.6), (0.6, 1)):
        chosen = [gave_up(x) for chance, x in chances if low <= chance < high]
        print(f"Mix-order, given a chance of {low} to {high}: it gave up on {sum(chosen)} of {len(chosen)}")


def print_room(labels):
    within = [(resources_for(x.kernel, x.config, CARD), x) for x in labels]
    for with_room, title in ((True, "with room"), (False, "with none")):
        chosen = [
            x.spills for resources, x in within if avoids_spill(resources) and fits(resources) == with_room
        ]
        print(f"\nEstimated to be within the budget, {title}: {sum(chosen)} of {len(chosen)} spill")


def print_compiled(labels):
    compiled = {
        (identity(label.kernel.source), label.config): label
        for label in labels
        if (label.torch, label.cc) == ("2.11", CARD.cc)
    }
    measured = distinct_candidates()
    pairs = [(compiled[key], truth) for key, truth in measured.items() if key in compiled]
    registers = sum(label.registers == truth["n_regs"] for label, truth in pairs)
    words = sum(label.spill_words == truth["n_spills"] for label, truth in pairs)
    print(
        f"\nCompiled against the GPU, on {len(pairs)} of its {len(measured)} distinct kernels and configs: "
        f"registers equal on {registers}, spilled words on {words}"
    )


def main():
    labels = load_labels(read_records())
    print_estimates(labels)
    print_surrenders(labels)
    print_room(labels)
    print_compiled(labels)


if __name__ == "__main__":
    main()
