"""Stand-ins for the user's program, so that searching and judging are tested without torch."""

import random
from dataclasses import replace
from pathlib import Path

from kernlint.experiment.runs import CompiledCall, RankRecord, Run, Sample, TensorSummary
from kernlint.experiment.verify.clock import Clock
from kernlint.experiment.verify.launcher import Launcher
from kernlint.experiment.verify.request import Request
from kernlint.experiment.verify.session import Session
from kernlint.experiment.verify.workspace import open_workspace
from kernlint.probe.changes.change import Change
from kernlint.probe.changes.rewrite import Rewrite
from kernlint.runtime.sandbox.withheld import Withheld
from tests.support import dump_text

WRAPPER = "async_compile.wait(globals())\ndef call(args):\n    x = {!r}\n    return ()\n"
SECONDS_TO_START, SECONDS_TO_COMPILE = 10, 5


def tensor(*values, dtype="float32", not_finite=0):
    """With fewer elements than buckets, a sketch is the tensor itself."""
    return TensorSummary((len(values),), dtype, hash(values), not_finite, tuple(map(float, values)))


def step(output=(1, 2), gradients=((3, 4),), given=(5, 6), upstream=(1, 1), dtype="float32"):
    return (
        CompiledCall("output", (tensor(*given, dtype=dtype),), (tensor(*output, dtype=dtype),)),
        CompiledCall("gradient", (tensor(*upstream),), tuple(tensor(*gradient) for gradient in gradients)),
    )


def rank(**fields):
    usual = {
        "outcome": "done",
        "step": "one optimizer step",
        "steps_taken": 19,
        "skipped_steps": 3,
        "torch_version": "2.11.0",
        "gpu_name": "NVIDIA H200",
        "compile_seconds": SECONDS_TO_COMPILE,
        "graphs_lowered": 2,
        "calls": step(),
    }
    return RankRecord(**{**usual, **fields})


def run_of(*ranks):
    return Run(10.0, "output.log", ranks or (rank(),))


class FakeClock(Clock):
    seconds = 0.0


class FakeProgram:
    """`behave(change, place)` gives a variant's figures, or a Run for its failure.

    `place` is "paired" for a variant compiled into a running program, and otherwise the run's name.
    """

    withheld = Withheld()

    def __init__(self, launcher, name, message):
        self.launcher, self.name, self.message = launcher, name, message
        self.behaviours, self.steps_taken, self.is_running = {}, 0, True
        self.keys = {message["key"]}
        self.random = random.Random(name + message["key"])

    def close(self):
        self.is_running = False

    def ask(self, message, timeout):
        self.message = message
        return self.reply(timeout)

    def reply(self, _timeout):
        message, clock, fields, is_first = self.message, self.launcher.clock, {}, not self.behaviours
        clock.seconds += SECONDS_TO_START * is_first + SECONDS_TO_COMPILE * ("change" in message)
        clock.check()
        if "change" in message:
            change = Change.from_document(message["change"])
            place = "widened" if message.get("widen") else self.name if is_first else "paired"
            place += " without dropout" * bool(message.get("without_dropout") and "dropout" not in place)
            change = change - Change(edits=change.of(Rewrite)) if message.get("unrewritten") else change
            behaviour = self.launcher.behave(change, place) or {}
            self.launcher.made.append((str(change), place))
            if isinstance(behaviour, Run):
                self.is_running = behaviour.failure == "not applied"
                return behaviour
            for _ in range(behaviour.get("more_seconds", 0)):
                clock.seconds += 1
                clock.check()
            self.behaviours[message["key"]], fields = behaviour, behaviour.get("record", {})
            if message["capture"]:
                write_code(
                    Path(message["capture"]), behaviour.get("dump"), behaviour.get("code", str(change))
                )
        keys = message.get("keys", [])
        self.steps_taken += 3 + 2 * len(keys) * message.get("steps", 0)
        if self.steps_taken > self.launcher.length:
            self.is_running = False
            return Run(1, "log", (rank(outcome="ended", steps_taken=self.launcher.length),), "ended early")
        readings = tuple(self.read(key) for _ in range(message.get("steps", 0)) for key in keys)
        return Run(SECONDS_TO_START + SECONDS_TO_COMPILE, "log", (rank(readings=readings, **fields),))

    def read(self, key):
        figures = self.behaviours[key]
        size = self.random.choice(figures.get("sizes", [100]))
        gpu = figures.get("gpu", 1000) * size / 100 * self.random.gauss(1, figures.get("noise", 0.002))
        is_profiled = len(self.behaviours) > 1 and self.message["traced_steps"]
        host = figures.get("host", 0) + (figures.get("profiler", 0) if is_profiled else 0)
        wall = max(gpu * 1.02, host * self.random.gauss(1, 0.02))
        return Sample(gpu, wall, figures.get("peak", 1 << 30), key=key, size=size)


def write_code(capture, dump, text):
    (capture / "capture.json").unlink()  # which leaves a folder with a dump in it
    (capture / "output_code.py").write_text(dump_text(dump) if dump else WRAPPER.format(text))


class FakeLauncher(Launcher):
    def lacks_dependencies(self, variant):
        return False

    def start(self, variant, name, message, hosts_variants=False):
        self.clock.check()
        self.most_at_once = max(self.most_at_once, 1 + sum(program.is_running for program in self.programs))
        self.programs.append(FakeProgram(self, name, message))
        return self.programs[-1]


def verify(folder, behave, *settings, length=10**6, **options):
    """The result, and the launcher, whose `made` lists each variant that was compiled and where."""
    request = Request(("python", "train.py"), folder / "work", settings=settings, **options)
    with open_workspace(request):
        launcher = FakeLauncher(request, FakeClock(request.budget), print)
        launcher.behave, launcher.length, launcher.made, launcher.most_at_once = behave, length, [], 0
        return replace(Session(launcher).run(), seconds=None), launcher
