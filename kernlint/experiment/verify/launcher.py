"""Starting the program under a variant, and keeping what came of it in the work folder."""

from __future__ import annotations

import contextlib
import functools
import json
import operator
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from kernlint.cache import cache_root, digest
from kernlint.capturing.folder import prepare_folder
from kernlint.errors import KernlintError
from kernlint.experiment.generated import Generated
from kernlint.experiment.runs import Run
from kernlint.experiment.verify.clock import Clock
from kernlint.experiment.verify.program import Message, Program
from kernlint.experiment.verify.request import Request, names_a_function
from kernlint.experiment.verify.variants import BASELINE, Variant
from kernlint.experiment.verify.workspace import DEPENDENCIES
from kernlint.files import write_atomically
from kernlint.runtime import child
from kernlint.runtime.dependencies import Dependencies
from kernlint.runtime.sandbox.session import sandboxed
from kernlint.runtime.sandbox.withheld import Withheld

_FIRST_TIMEOUT_SECONDS = 3600.0
_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",  # the log must be whole when a run is killed
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE": "0",
    # With these, a second run would compile for the shapes that the first one saw.
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_LOCAL_PGO": "0",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO": "0",
}


class Launcher:
    def __init__(self, request: Request, clock: Clock, tell: Callable[[str], None]) -> None:
        self.request, self.clock, self.tell = request, clock, tell
        self.timeout = request.timeout or _FIRST_TIMEOUT_SECONDS  # for one message
        self.programs: list[Program] = []
        self._began = time.time_ns()
        self.withheld_in_previews: list[Withheld] = []

    def home(self, variant: Variant) -> Path:
        return self.request.folder.absolute() / "variants" / variant.key

    def generated(self, variant: Variant, name: str = "", python: str | None = None) -> Generated:
        return Generated(self.home(variant) / name / "capture", python, cards=self.request.cards)

    def kept(self, variant: Variant, name: str) -> Run | None:
        try:
            return msgspec.json.decode((self.home(variant) / name / "run.json").read_bytes(), type=Run)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def keep(self, variant: Variant, name: str, run: Run) -> Run:
        with contextlib.suppress(OSError):  # writing then names the cause
            (self.home(variant) / name).mkdir(parents=True, exist_ok=True)
        write_atomically(self.home(variant) / name / "run.json", msgspec.json.encode(run))
        return run

    def to_compile(self, variant: Variant, capture: Path | None = None) -> Message:
        if capture:
            shutil.rmtree(capture, ignore_errors=True)
            prepare_folder(capture)
        return {
            "key": variant.key,
            "change": variant.change.to_document(),
            "capture": capture and str(capture),
        }

    def start(self, variant: Variant, name: str, message: Message, hosts_variants: bool = False) -> Program:
        self.clock.check()
        request, folder = self.request, self.home(variant) / name
        words = variant.command or request.command
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            cache_root().mkdir(parents=True, exist_ok=True)
            command = self._command(words, folder)
        except OSError as error:
            raise KernlintError(f"cannot write in {error.filename}: {error.strerror}") from error
        caches, gpus = self._caches(variant), digest(os.environ.get("CUDA_VISIBLE_DEVICES", ""))[:8]
        gpu_lock = str(cache_root().absolute() / f"gpu-{gpus}.lock")
        settings = {
            "folder": str(folder),
            "message": message,
            "hosts_variants": hosts_variants,
            "caches": caches,
            "step": "manual" if names_a_function(words) else request.step,
            "skip": request.skip,
            "seed": request.seed,
            "gpu_lock": gpu_lock,
        }
        environment = {**child.python_first_on_path(request.python), **_ENVIRONMENT, **caches}
        environment["PYTHONHASHSEED"] = str(request.seed)
        own = (request.folder / "variants", gpu_lock, f"{gpu_lock}.gate")
        enclosure = sandboxed(request.policy, own, logs_reads=self.lacks_dependencies(variant))
        program = Program(command, settings, environment, self.clock, enclosure)
        self.programs.append(program)
        return program

    def lacks_dependencies(self, variant: Variant) -> bool:
        """The first run of each command shows what must stay as it is for `--resume`."""
        is_new_command = variant is BASELINE or variant.command is not None
        return is_new_command and not (self.home(variant) / DEPENDENCIES).exists()

    def keep_dependencies(self, variant: Variant, found: Dependencies | None) -> None:
        if found:  # the program changes these itself
            changing = self.request.policy.writable
            found.files = {path: was for path, was in found.files.items() if not path.startswith(changing)}
        stored = found.stored() if found and not found.saved_since(self._began) else None
        write_atomically(self.home(variant) / DEPENDENCIES, json.dumps(stored))

    def withheld(self) -> Withheld:
        """From all the runs that have ended."""
        each = (*self.withheld_in_previews, *(program.withheld for program in self.programs))
        return functools.reduce(operator.or_, each, Withheld())

    def close(self) -> None:
        for program in self.programs:
            program.close()

    def _command(self, words: tuple[str, ...], folder: Path) -> list[str]:
        if not names_a_function(words):
            return list(words)
        if not Path(file := words[0].rpartition(":")[0]).is_file():
            raise KernlintError(f"cannot run {words[0]}: there is no file {file}")
        (folder / "target").write_text(json.dumps(words[0]), encoding="utf-8")
        python = child.find_python(self.request.python)
        return child.probe_command(python, "verify.target", folder / "target", folder / "reply")

    def _caches(self, variant: Variant) -> dict[str, str]:
        """One program's variants share torch's, so a kernel that they share has one launch config."""
        own = self.home(variant) / "cache"
        shared = own if variant.command else self.home(BASELINE) / "cache"
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(shared / "inductor"),
            "TRITON_CACHE_DIR": str(shared / "triton"),
            "VLLM_CACHE_ROOT": str(own / "vllm"),
        }


def to_time(keys: list[str], steps: int, traced_steps: int, trace: Path | None = None) -> Message:
    """So many steps of each variant. `trace` is where the profiler's trace is to be saved."""
    return {"keys": keys, "steps": steps, "traced_steps": traced_steps, "export": trace and str(trace)}
