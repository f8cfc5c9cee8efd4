"""The fleet's cases for `verify_on_gpu.py`: does a search with default flags find the best gain known?"""

import csv
import functools
from pathlib import Path

RESULTS = Path(__file__).resolve().parent.parent / "fixtures" / "fleet" / "results.tsv"
SCRIPT = "fleet_programs.py"
SHARE = 0.9  # of the known gain
CUDA_GRAPHS_ON_BERT = 1 - 0.33 / 1.6  # of its wall time, on a quiet machine, which results.tsv was not
QUANTITIES = {"gpu_change": "gpu_time_us", "peak_change": "peak_bytes", "wall": "wall_time_us"}
AT_THE_POWER_LIMIT = ("distill_train",)  # so its GPU time differs from one process to the next
FLAGS = {"dit_train": ("--goal", "memory"), "efficientnet_serve": ("--set", "freezing=True")}
KNOWN = {
    **dict.fromkeys(("efficientnet_serve", "deberta_train", "mpnet_train"), "gpu_change"),
    **dict.fromkeys(("vae_serve", "style_serve", "distill_train"), "gpu_change"),
    "dit_train": "peak_change",
    "bert_serve": "wall",
    **dict.fromkeys(("ranking_train", "graph_attention_train", "whisper_train")),  # where levers lose
}


def recorded_changes():
    """The rows of results.tsv that a setting or a lever made, with their changes as fractions."""
    with RESULTS.open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if "=" in row["change"].partition(" ")[0]]
    fractions = [
        {c: float(row[c].rstrip("%") or 0) / 100 for c in ("gpu_change", "peak_change")} for row in rows
    ]
    return [{**row, **fraction} for row, fraction in zip(rows, fractions, strict=True)]


def known_gain(name, column):
    if column == "wall":
        return CUDA_GRAPHS_ON_BERT
    return -min(row[column] for row in recorded_changes() if row["name"].startswith(f"{name}."))


def gain(row, column):
    measure = row and getattr(row, QUANTITIES[column])
    return 1 - measure.ratio.value if measure else 0


def wall_ratio(row):
    return 1 - gain(row, "wall")


def search(name, column, bench):
    program = f"{SCRIPT}:{name}"
    result = bench.verify(name, program, *FLAGS.get(name, ()))
    best, limit = result.best_variant, 90 if name == "bert_serve" else 300
    took = f"{result.seconds:.0f} s, {result.seconds_waited:.0f} of them waiting for the GPU"
    yield f"{took}; the limit is {limit}", result.seconds < limit
    if column != "peak_change":
        ratio = wall_ratio(best)
        yield f"{best.title if best else 'no change'} is not slower: wall time {ratio - 1:+.1%}", ratio < 1.02
    if column is None:
        return
    found, known = gain(best, column), known_gain(name, column)
    yield f"{QUANTITIES[column]} falls by {found:.1%}; the best known is {known:.1%}", found >= SHARE * known


def fixed(name, column, bench):
    found = gain(bench.earlier(name).best_variant, column)
    rounds = 3 if name in AT_THE_POWER_LIMIT else 1
    kept = gain(bench.fixed(name, SCRIPT, f"{SCRIPT}:{name}", rounds), column)
    yield (
        f"the script that fix wrote keeps {kept:.1%} of {found:.1%}",
        kept >= SHARE * min(found, known_gain(name, column)),
    )


def tuned(name, column, bench):
    options = ["--max-remedies", "0", "--set", "coordinate_descent_tuning=True"]
    baseline, row = bench.verify(f"{name}_tuned", f"{SCRIPT}:{name}", *options).variants
    found, compiling = gain(row, column), f"{row.compile_seconds:.0f} s, not {baseline.compile_seconds:.0f}"
    yield (
        f"coordinate descent gains {found:.1%} and compiles for {compiling}",
        found < known_gain(name, column),
    )


# NAME.fixed goes on from NAME.
CASES = {
    name + suffix: functools.partial(case, name, column)
    for suffix, case in (("", search), (".fixed", fixed), (".tuned", tuned))
    for name, column in KNOWN.items()
    if column or case is search
}
