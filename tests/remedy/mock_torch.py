"""Run a script against stand-ins for torch and kernlint, and see what each compile would be given."""

import builtins
import sys
import types
from dataclasses import dataclass, field

MODES = {
    "default": {},
    "reduce-overhead": {"triton.cudagraphs": True},
    "max-autotune-no-cudagraphs": {"max_autotune": True, "coordinate_descent_tuning": True},
    "max-autotune": {"max_autotune": True, "triton.cudagraphs": True, "coordinate_descent_tuning": True},
    "lite": {"fallback_by_default": True},
}


@dataclass
class Run:
    compiles: list = field(default_factory=list)  # the settings in force for each, in order
    applied: list = field(default_factory=list)


def run_script(content):
    run = Run()
    torch, inductor, config, nn, kernlint = (
        types.ModuleType(name) for name in ("torch", "i", "c", "nn", "k")
    )
    config.triton = types.SimpleNamespace()

    def compile(model=None, *, mode=None, options=None, backend="inductor", **others):
        assert others.keys() <= {"fullgraph", "dynamic", "disable"}
        assert mode is None or options is None, "torch refuses mode beside options"
        if model is None:
            return lambda function: compile(function, mode=mode, options=options, backend=backend)
        assert backend == "inductor" or not options
        assigned = {
            name: value for name, value in vars(config).items() if name[0] != "_" and name != "triton"
        }
        assigned |= {f"triton.{name}": value for name, value in vars(config.triton).items()}
        given = {name.replace("-", "_"): value for name, value in (options or {}).items()}
        run.compiles.append(assigned | MODES[mode or "default"] | given)
        return model

    class Module:
        def compile(self, **keywords):
            compile(self, **keywords)

    inductor.config, inductor.list_mode_options = config, lambda mode=None: MODES[mode] if mode else MODES
    torch.compile, torch._inductor, torch.nn, nn.Module = compile, inductor, nn, Module
    kernlint.apply = lambda *files, **keywords: run.applied.append(keywords)
    modules = {"torch": torch, "torch._inductor": inductor, "torch._inductor.config": config, "torch.nn": nn}
    modules["kernlint"] = kernlint

    def import_module(name, _globals=None, _locals=None, fromlist=(), level=0):
        if name in modules:
            return modules[name if fromlist else name.split(".")[0]]
        __import__(name)
        return sys.modules[name if fromlist else name.split(".")[0]]

    scope = {"__builtins__": {**vars(builtins), "__import__": import_module}, "__name__": "__main__"}
    exec(builtins.compile(content, "train.py", "exec"), {**scope, "model": Module()})
    return run
