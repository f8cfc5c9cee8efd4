"""Fits the constants of the cost model to every recording, and writes `kernlint/analysis/cost/fitted.py`.

python -m benchmarks.costs.fit
"""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from benchmarks.costs.recordings import Recording, Timed, load_all
from kernlint.analysis.cost import fitted
from kernlint.analysis.cost.constants import CostConstants
from kernlint.analysis.cost.demand import demands_of
from kernlint.analysis.cost.launch_time import combined, limits
from kernlint.analysis.cost.model import CostModel
from kernlint.analysis.resources import resources_for
from kernlint.model.config import LaunchConfig, Resources
from kernlint.model.graph import Call

TOLERANCE = 0.2  # of the logarithm of a time. Errors far beyond it pull on the fit less and less
PULL_OF_FIRST_GUESSES = 0.7
SHORT_US = 8
SWEEP_OVERHEAD_US = 2  # a sweep's times are between two events, and include the launch


class Sample(NamedTuple):
    program: str
    predict: Callable[[Any], float]  # from one group of constants
    us: float
    weight: float


Samples = tuple[list[Sample], list[Sample]]  # for the constants of kernels, and of libraries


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


def _call_us(model: CostModel, call: Call, constants: Any) -> float:
    model.constants = CostConstants(library=constants)
    return model.call(call).us


def library_samples(recordings: Iterable[Recording]) -> Iterator[Sample]:
    seen = set()
    for recording in recordings:
        for analysis in recording.traced.analyses:
            model = CostModel(analysis.card)
            for index, times in analysis.profile.library_us.items():
                call = analysis.graph.actions[index]
                key = recording.program, call.target, tuple((t.shape, t.strides) for t in call.reads)
                # No dump shows that TF32 is on, as it is in one recording.
                if key not in seen and model.call(call).prediction and recording.name != "tf32.cured":
                    seen.add(key)
                    yield Sample(
                        recording.program, partial(_call_us, model, call), min(times), _weight(min(times))
                    )


def samples_of(recordings: Sequence[Recording]) -> Samples:
    return list(kernel_samples(recordings)), list(library_samples(recordings))


def fit_group(samples: Sequence[Sample], start: Any) -> Any:
    group = type(start)
    guesses = np.log(group())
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
    return CostConstants(
        *(
            fit_group([sample for sample in group if sample.program != leaving_out], first)
            if leaving_out is None or any(sample.program == leaving_out for sample in group)
            else first
            for group, first in zip(samples, start or CostConstants(), strict=False)
        )
    )


def source(constants: CostConstants) -> str:
    lines = ['"""Written by `python -m benchmarks.costs.fit`. `constants.py` says what each is."""', ""]
    lines += ["from kernlint.analysis.cost import constants", "", "FITTED = constants.CostConstants("]
    for group in (constants.kernels, constants.library):
        fields = (f"        {name}={value:g}," for name, value in group._asdict().items())
        lines += [f"    constants.{type(group).__name__}(", *fields, "    ),"]
    return "\n".join([*lines, ")", ""])


def main() -> None:
    gc.disable()  # millions of parsed operations stay alive throughout
    samples = samples_of(load_all())
    Path(fitted.__file__).write_text(source(fit(samples)))
    print(f"fitted to {len(samples[0])} launches and {len(samples[1])} library calls")


if __name__ == "__main__":
    main()
