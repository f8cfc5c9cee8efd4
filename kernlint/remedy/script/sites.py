"""The places in a script that compile something, or that set Inductor's config."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, replace

import libcst as cst

from kernlint.inductor.settings import config_module
from kernlint.remedy.script.receivers import is_torch_module
from kernlint.remedy.script.source import Script
from kernlint.remedy.script.tables import Display

_COMPILE = ("torch.compile", "torch.compiler.compile")
_COMPILE_KEYWORDS = frozenset({"fullgraph", "dynamic", "backend", "mode", "options", "disable"})
# Libraries' classes that call torch.compile if a flag, a file or the environment tells them to.
_MAY_COMPILE = re.compile(r"(Trainer|TrainingArguments|Accelerator|Fabric|\bLLM|deepspeed\.initialize)$")
# A script that only decorates helpers, and calls such a function of another file, compiles its model there.
_RUNS_A_MODEL = re.compile(r"\.\w*(train|fit|run|main|launch|serve|model)\w*$")
_NOT_MODELS = frozenset({"torch", *sys.stdlib_module_names})


@dataclass(frozen=True, slots=True)
class Site:
    node: cst.BaseExpression  # a call, or the name in a bare decorator
    lines: range  # those by which `--at` may name it
    certain: bool = True  # False: a `.compile()` that may belong to another library


def compile_sites(script: Script) -> list[Site]:
    """`torch.compile` as a call, decorator or partial, and `Module.compile`, in the order of the file."""
    sites = [
        Site(decorator.decorator, _lines(script, decorator.decorator))
        for decorator in script.nodes(cst.Decorator)
        if script.meaning(decorator.decorator) in _COMPILE
    ]
    for call in script.nodes(cst.Call):
        meaning = script.meaning(call.func)
        if meaning == "functools.partial" and call.args:
            meaning = script.meaning(call.args[0].value)
        if meaning in _COMPILE:
            sites.append(Site(call, _lines(script, call)))
        elif isinstance(call.func, cst.Attribute) and _looks_like_module_compile(script, call):
            verdict = is_torch_module(script, call.func.value)
            sites += [] if verdict is False else [Site(call, _lines(script, call), bool(verdict))]
    targets = (target.target for target in script.nodes(cst.AssignTarget))
    if any(isinstance(target, cst.Attribute) and script.meaning(target) in _COMPILE for target in targets):
        sites = [replace(site, certain=False) for site in sites]  # the script puts its own in torch's place
    return sorted(sites, key=lambda site: script.span(site.node))


def hidden_compile(script: Script) -> cst.CSTNode | None:
    """A sign that something is compiled by other means than the sites that are certain."""
    sites = compile_sites(script)
    certain = {site.node for site in sites if site.certain}
    only_decorates = bool(certain) and all(isinstance(script.parent(node), cst.Decorator) for node in certain)
    for call in (call for call in script.nodes(cst.Call) if call not in certain):
        meaning = _callee(script, call.func)
        name = meaning or (call.func.attr.value if isinstance(call.func, cst.Attribute) else "")
        keywords = " ".join(arg.keyword.value for arg in call.args if arg.keyword)
        is_helper = re.search(r"(\b|_)compile(?!$|r)", name) and not name.startswith("torch.")
        passes_it_on = any(script.meaning(arg.value) in _COMPILE for arg in call.args)
        if only_decorates and _RUNS_A_MODEL.search(meaning) and meaning.partition(".")[0] not in _NOT_MODELS:
            return call
        if is_helper or passes_it_on or _MAY_COMPILE.search(meaning) or re.search("compile|dynamo", keywords):
            return call
    return next((site.node for site in sites if not site.certain), None)


def _callee(script: Script, function: cst.BaseExpression) -> str:
    """The imported thing that is called; for a class of the script's own, its first base."""
    own = script.definition(function) if isinstance(function, cst.Name) else None
    return (
        script.meaning(own.bases[0].value if isinstance(own, cst.ClassDef) and own.bases else function) or ""
    )


def uses_inductor(script: Script, site: Site) -> bool:
    """False where the site names another back end, or is disabled."""
    entries = Display(script, site.node).entries() if isinstance(site.node, cst.Call) else []
    given = {entry.name: script.value(entry.value) for entry in entries}
    backend = given.get("backend")
    return given.get("disable") is not True and (backend == "inductor" or not isinstance(backend, str))


def config_assignments(script: Script, name: str) -> list[cst.Assign]:
    """Statements such as `inductor_config.triton.mix_order_reduction = True`."""
    return [
        statement
        for statement in script.nodes(cst.Assign)
        if any(
            isinstance(target.target, cst.Attribute)
            and script.meaning(target.target) == f"{config_module(name)}.{name}"
            for target in statement.targets
        )
    ]


def default_assignments(script: Script, name: str) -> list[cst.Assign]:
    """Those that `literals.thread_defaults` writes."""
    target = re.compile(rf"""\._config\[["']{re.escape(name)}["']\]\.default""")
    return [node for node in script.nodes(cst.Assign) if target.search(script.code(node.targets[0].target))]


def config_patches(script: Script, name: str) -> list[cst.Call]:
    """Calls of `config.patch` that name the setting."""
    calls = (
        call for call in script.nodes(cst.Call) if script.meaning(call.func) == f"{config_module(name)}.patch"
    )
    return [call for call in calls if name in _patched_names(script, call)]


def _patched_names(script: Script, call: cst.Call) -> list[object]:
    names: list[object] = [entry.name for entry in Display(script, call).entries()]
    if call.args:
        table = Display.of(script, call.args[0].value)
        names += [entry.name for entry in table.entries()] if table else [script.value(call.args[0].value)]
    return names


def _looks_like_module_compile(script: Script, call: cst.Call) -> bool:
    """`Module.compile` takes torch.compile's keywords alone, and returns nothing worth keeping."""
    if not isinstance(call.func, cst.Attribute) or call.func.attr.value != "compile":
        return False
    owner = script.meaning(call.func.value)
    if owner is not None and "." not in owner:
        return False  # a function of an imported module, such as re.compile
    if not all(
        arg.star == "**" or (arg.keyword and arg.keyword.value in _COMPILE_KEYWORDS) for arg in call.args
    ):
        return False
    parent = script.parent(call)
    return isinstance(script.parent(parent) if isinstance(parent, cst.ListComp) else parent, cst.Expr)


def _lines(script: Script, node: cst.BaseExpression) -> range:
    """A decorator's reach down to its `def`."""
    lines, parent = script.lines(node), script.parent(node)
    decorated = script.parent(parent) if isinstance(parent, cst.Decorator) else None
    if isinstance(decorated, (cst.FunctionDef, cst.ClassDef)):
        return range(lines.start, script.lines(decorated.name).stop)
    return lines
