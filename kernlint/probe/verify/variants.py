"""Several variants of a program in one process, of which one is in force at a time.

Each frame that Dynamo compiles gets one more guard: that its variant is the current one. So the first
step under a variant traces and compiles as a new process would, and later switches cost a cache lookup.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..capture import rewrites
from ..changes.change import Change
from ..changes.edit import Matches
from ..changes.install import dynamo_counts, in_force, unmatched
from ..changes.rewrite import Rewrite
from ..hooks import hide_from_dynamo, when_imported, wrap

_CONFIG_PATCHES = 3  # its position among the parameters of `compile_fx`

Frame = tuple[str, int, str]  # a function's file, first line and name


class Variants:
    def __init__(self, key: str, change: dict[str, Any], on_refused: Callable[[Exception], object]) -> None:
        self.key = key
        self._matches: Matches | None = None  # what the current variant has changed since it was switched to
        self.overridden: list[str] = []  # where one of its options was not in force
        self._changes = {key: Change.from_document(change)}
        self._cache_hits = 0  # before that switch
        self._on_refused = on_refused
        self._in_force = contextlib.ExitStack()
        self._compilations: Counter[tuple[str, Frame]] = Counter()
        self._run_by_earlier_code: set[Frame] = set()

    def install(self) -> None:
        hide_from_dynamo(self.switch.__func__, callees_too=True)  # type: ignore[attr-defined]
        when_imported("torch._dynamo.callback", self._begin_with_the_first_compile)
        when_imported("torch._inductor.compile_fx", self._beat_the_programs_options)
        when_imported("torch._inductor.graph", lambda m: wrap(m.GraphLowering, "run", self._read_back))

    def allow_others(self) -> None:
        when_imported("torch._dynamo.types", lambda m: wrap(m.GuardedCode, "__init__", after=self._add_guard))
        when_imported("torch._dynamo.convert_frame", self._lift_the_recompile_limit)

    def add(self, key: str, change: dict[str, Any]) -> None:
        self._changes[key], self.overridden = Change.from_document(change), []
        self._forget_dynamic_shapes()

    def _forget_dynamic_shapes(self) -> None:
        """Dynamo compiles a frame for fixed shapes until it has seen others, and then never again.

        Where code from before that still runs, as for an encoder that shares a decorator with its decoder,
        a variant must learn the shapes anew. Elsewhere remembering them spares it a compilation.
        """
        from torch._dynamo.pgo import get_code_state

        learned = get_code_state()
        for frame in list(learned):
            if (frame.filename, frame.firstlineno, frame.name) in self._run_by_earlier_code:
                del learned[frame]

    def switch(self, key: str) -> None:
        """If torch refuses the variant, the one before it stays in force."""
        self._in_force.close()
        self._cache_hits = dynamo_counts()[1]
        try:
            self._matches = self._in_force.enter_context(in_force(_with_the_scripts(self._changes[key])))
        except Exception as error:
            self._on_refused(error)
            self._matches = self._in_force.enter_context(in_force(_with_the_scripts(self._changes[self.key])))
        else:
            self.key = key

    def any_rewrites(self, keys: list[str]) -> bool:
        return any(self._changes[key].of(Rewrite) for key in keys)

    def matches(self) -> dict[str, Any]:
        """For a reply: the edits that did nothing since the last switch."""
        if self._matches is None:
            return {}
        names = [edit.name for edit in unmatched(dynamo_counts()[1] > self._cache_hits)]
        return {"refused": self._matches.refused, "unmatched": names}

    def _begin_with_the_first_compile(self, module: Any) -> None:
        """By then the program has set its environment and its own config, which the variant must beat."""

        def begin(*_: Any) -> None:
            if self._matches is None:
                self.switch(self.key)

        wrap(module.CompilationCallbackHandler, "run_start_callbacks", begin)

    def _beat_the_programs_options(self, module: Any) -> None:
        """`config_patches` is where `options=` and `mode=` arrive. torch carries it to the lazy backward."""
        original = module.compile_fx

        def overruled(patches: dict[str, Any] | None) -> dict[str, Any] | None:
            options = self._changes[self.key].options
            return patches and {name: options.get(name, value) for name, value in patches.items()}

        @functools.wraps(original)
        def compile_fx(*args: Any, **kwargs: Any) -> Any:
            positional = list(args)
            if len(positional) > _CONFIG_PATCHES:
                positional[_CONFIG_PATCHES] = overruled(positional[_CONFIG_PATCHES])
            elif "config_patches" in kwargs:
                kwargs["config_patches"] = overruled(kwargs["config_patches"])
            return original(*positional, **kwargs)

        module.compile_fx = compile_fx

    def _read_back(self, graph: Any, *_: Any) -> None:
        from torch._inductor import config

        if graph.graph_id is None:  # a part of one, for which Inductor chooses options of its own
            return
        for name, wanted in self._changes[self.key].options.items():
            found = getattr(config, name, wanted)  # some are not Inductor's
            note = f"a {'backward' if graph.is_backward else 'forward'} graph had {name}={found!r}"
            if found != wanted and note not in self.overridden:
                self.overridden.append(note)

    def _add_guard(self, _result: None, compiled: Any, *_: Any) -> None:
        key, code, root = self.key, compiled.code, compiled.guard_manager.root
        frame = code.co_filename, code.co_firstlineno, code.co_name
        self._compilations[key, frame] += 1
        number = self._compilations[key, frame]

        def note_use(_locals: object) -> bool:
            if number < self._compilations[key, frame]:
                self._run_by_earlier_code.add(frame)
            return True

        _guard(root.add_lambda_guard, lambda _locals: self.key == key)
        _guard(root.add_epilogue_lambda_guard, note_use)  # runs only if all the others have passed

    def _lift_the_recompile_limit(self, module: Any) -> None:
        """Another variant's frames are no recompilations of the program's."""

        def unless_switched(original: Callable[..., Any], answer: Any) -> Callable[..., Any]:
            return lambda *args: answer if len(self._changes) > 1 else original(*args)

        module.is_recompilation = unless_switched(module.is_recompilation, False)
        module.exceeds_recompile_limit = unless_switched(module.exceeds_recompile_limit, (False, ""))


def _with_the_scripts(change: Change) -> Change:
    """A graph is rewritten once, so a variant's rewrites would displace those of the script's `apply`."""
    return Change(rewrite=rewrites.in_force()) | change if change.of(Rewrite) else change


def _guard(add: Callable[..., object], holds: Callable[[object], bool]) -> None:
    reason = ["False  # kernlint verify is at another variant"]
    try:
        add(holds, reason, None)
    except TypeError:  # before guards kept the user's stack
        add(holds, reason)


def hold_for_preview(change: dict[str, Any], niceness: int) -> None:
    """Keep one change in force for a capture with no GPU."""

    def refuse(error: Exception) -> None:
        raise SystemExit(f"not applied: {error}")

    os.nice(niceness)
    Variants("preview", change, refuse).install()
