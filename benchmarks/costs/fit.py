"""Fits the constants of the cost model to every recording, and writes `kernlint/analysis/cost/fitted.py`.

python -m benchmarks.costs.fit
"""

import gc
import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from benchmarks.costs import eager
from benchmarks.costs.recordings import Recording, Timed, load_all
from kernlint.analysis.arithmetic import AttentionShape, MatmulShape, Shape, call_shape, template_shape
from kernlint.analysis.cost import fitted
from kernlint.analysis.cost.collectives import host_side
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.demand import demands_of
from kernlint.analysis.cost.launch_time import combined, limits
from kernlint.analysis.cost.library_time import attention_kind, operator_us, shaped_us
from kernlint.analysis.cost.machine import Machine
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.cost.operator_work import bias_work, operator_work
from kernlint.analysis.resources import resources_for
from kernlint.model.config import LaunchConfig, Resources
from kernlint.model.graph import Call

TOLERANCE = 0.2  # of the logarithm of a time. Errors far beyond it pull on the fit less and less
PULL_OF_FIRST_GUESSES = 0.7
SHORT_US = 8
RARE_SHAPES, RARE_WEIGHT = ("groups", "filters"), 0.4  # so that they do not outvote the shapes of models
SWEEP_OVERHEAD_US = 2  # a sweep's times are between two events, and include the launch


class Sample(NamedTuple):
    program: str
    predict: Callable[[Any], float]  # from one group of constants
    us: float
    weight: float


Group = tuple[str, str | None]  # a field of `CostConstants`, and the key where that is a mapping
Samples = dict[Group, list[Sample]]


def _weight(us: float) -> float:
    """Long launches matter more, though not in proportion."""
    return min(max(us / 50, 0.25), 20) ** 0.35


def _kernel_us(demand: Any, machine: Any, constants: Any) -> float:
    return combined(limits(demand, machine, constants), constants)


def _under(timed: Timed, config: dict[str, Any]) -> Callable[[Any], float] | None:
    """The launch under a recorded config, with the registers and spills that it really had."""
    analysis, launch_config = timed.analysis, LaunchConfig(config["blocks"], config["num_warps"])
    known = {(timed.kernel.digest, launch_config): Resources(config["n_regs"], config["n_spills"])}
    resources = resources_for(timed.kernel, launch_config, analysis.card, known)
    cost, size = analysis.cost, analysis.times[timed.index].bytes_moved
    if size is None:
        return None
    [(tiled, demand)] = demands_of(cost.work(timed.kernel, timed.launch), size, [resources], cost.machine)
    return partial(_kernel_us, demand, cost.machine) if tiled else None


def kernel_samples(recordings: Iterable[Recording]) -> Iterator[Sample]:
    """Each distinct launch of a program once, a quarter of the short ones, and a third of each sweep."""
    seen = set()
    for recording in recordings:
        names = [kernel["name"] for kernel in recording.truth["kernels"]]
        chosen = {k["name"]: k["chosen"] for k in recording.truth["kernels"] if names.count(k["name"]) == 1}
        sweeps = {sweep["name"]: sweep["configs"] for sweep in recording.truth.get("sweep", ())}
        for timed in recording.launches():
            key = recording.program, timed.kernel.digest, tuple(timed.launch.scalars.values())
            if timed.kernel.name not in chosen or (key in seen and timed.kernel.name not in sweeps):
                continue
            is_taken = key not in seen and (timed.us >= SHORT_US or len(seen) % 4 == 0)
            if is_taken and (predict := _under(timed, chosen[timed.kernel.name])):
                yield Sample(recording.program, predict, timed.us, _weight(timed.us))
            seen.add(key)
            for config in sweeps.pop(timed.kernel.name, [])[1::3]:
                if config["us"] > 40 and not config.get("rough") and (predict := _under(timed, config)):
                    yield Sample(recording.program, predict, config["us"] - SWEEP_OVERHEAD_US, 0.4)


def _group_of(call: Call) -> Group | None:
    shape = call_shape(call)
    if isinstance(shape, AttentionShape):
        return "attentions", attention_kind(shape)
    if shape:
        return "matmuls" if isinstance(shape, MatmulShape) else "convolutions", None
    kernels = () if host_side(call) else operator_work(call)
    return ("operators", kernels[-1].family) if kernels else None


def _with(constants: CostConstants, group: Group, values: Any) -> CostConstants:
    field, key = group
    return constants._replace(**{field: {**getattr(constants, field), key: values} if key else values})


def _of(constants: CostConstants, group: Group) -> Any:
    field, key = group
    return getattr(constants, field)[key] if key else getattr(constants, field)


def _shaped_sample(group: Group, shape: Shape, size: int, machine: Machine) -> Callable[[Any], float]:
    return lambda values: shaped_us(shape, size, False, machine, _with(CostConstants(), group, values))[0]


def _call_sample(group: Group, call: Call, model: CostModel) -> Callable[[Any], float]:
    """One kernel of a call is fitted. Those beside it count with the first guesses of their families."""
    if shape := call_shape(call):
        beside = bias_work(call)
        predict = _shaped_sample(group, shape, model.call(call).bytes_moved or 0, model.machine)
    else:
        *beside, last = operator_work(call)
        predict = partial(operator_us, last, model.machine)
    us = sum(operator_us(work, model.machine, CostConstants().operators[work.family]) for work in beside)
    return lambda values: us + predict(values)


def library_samples(recordings: Iterable[Recording]) -> Iterator[tuple[Group, Sample]]:
    """With flex attention, which is predicted as a library call is."""
    seen = set()
    for recording in recordings:
        for analysis in recording.traced.analyses:
            for index, times in analysis.profile.library_us.items():
                call = analysis.graph.actions[index]
                key = recording.program, call.target, tuple((t.shape, t.strides) for t in call.reads)
                # No dump shows that TF32 is on, as it is in one recording.
                if key not in seen and (group := _group_of(call)) and recording.name != "tf32.cured":
                    seen.add(key)
                    predict = _call_sample(group, call, analysis.cost)
                    yield group, Sample(recording.program, predict, min(times), _weight(min(times)))
        for timed in recording.launches():
            if isinstance(shape := template_shape(timed.kernel, timed.launch), AttentionShape):
                group, size = (
                    ("attentions", attention_kind(shape)),
                    timed.analysis.times[timed.index].bytes_moved,
                )
                predict = _shaped_sample(group, shape, size or 0, timed.analysis.cost.machine)
                yield group, Sample(recording.program, predict, timed.us, _weight(timed.us))


def eager_samples(recordings: Iterable[eager.EagerRecording]) -> Iterator[tuple[Group, Sample]]:
    for recording in recordings:
        model = recording.model(CostConstants())
        for call, us, _, _ in recording.operators:
            if not recording.is_held_out and (group := _group_of(call)):
                weight = _weight(us) * (RARE_WEIGHT if recording.program in RARE_SHAPES else 1)
                yield group, Sample(recording.program, _call_sample(group, call, model), us, weight)


def samples_of(recordings: Sequence[Recording], uncompiled: Iterable[eager.EagerRecording] = ()) -> Samples:
    """Those that are held out are never fitted to."""
    recordings = [recording for recording in recordings if recording.folder != "held_out"]
    samples: Samples = defaultdict(list)
    samples["kernels", None] += kernel_samples(recordings)
    for group, sample in (*library_samples(recordings), *eager_samples(uncompiled)):
        samples[group].append(sample)
    return samples


def fit_group(samples: Sequence[Sample], first_guess: Any, start: Any) -> Any:
    if not samples:
        return first_guess
    group, guesses = type(start), np.log(first_guess)
    times, weights = np.array([(sample.us, sample.weight) for sample in samples]).T

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = group(*np.exp(logs).tolist())
        errors = np.log(np.array([sample.predict(constants) for sample in samples]) / times)
        damped = np.sign(errors) * np.sqrt(np.log1p((errors / TOLERANCE) ** 2))
        return np.concatenate([weights * damped, PULL_OF_FIRST_GUESSES * (logs - guesses)])

    found = least_squares(residuals, np.log(start), ftol=1e-3)
    return group(*(float(f"{math.exp(log):.3g}") for log in found.x))


def fit(
    samples: Samples, start: CostConstants | None = None, leaving_out: str | None = None
) -> CostConstants:
    """A group that has no sample of the program to leave out stays as `start` has it."""
    first = CostConstants()
    constants = start = start or first
    for group, every in samples.items():
        kept = [sample for sample in every if sample.program != leaving_out]
        if leaving_out is None or len(kept) < len(every):
            constants = _with(constants, group, fit_group(kept, _of(first, group), _of(start, group)))
    return constants


def source(constants: CostConstants) -> str:
    def call(group: Any, named: bool) -> str:
        values = (f"{name}={value:g}" if named else f"{value:g}" for name, value in group._asdict().items())
        return f"c.{type(group).__name__}({', '.join(values)})"

    fields = [
        f"{{{''.join(f'{key!r}: {call(group, False)},' for key, group in field.items())}}}"
        if isinstance(field, dict)
        else call(field, True)
        for field in constants[:-1]  # the host's are not fitted
    ]
    return (
        '"""Written by `python -m benchmarks.costs.fit`. `constants.py` says what each is."""\n\n'
        "from kernlint.analysis.cost import constants as c\n\n"
        f"FITTED = c.CostConstants({','.join(fields)},)\n"
    )


def write(constants: CostConstants) -> None:
    Path(fitted.__file__).write_text(source(constants))
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", fitted.__file__], check=True)


def main() -> None:
    gc.disable()  # millions of parsed operations stay alive throughout
    samples = samples_of(load_all(), eager.load_all())
    write(fit(samples))
    print(f"fitted to {sum(map(len, samples.values()))} launches and calls")


if __name__ == "__main__":
    main()
