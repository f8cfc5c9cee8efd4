"""The places in a script that compile something."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, replace

import libcst as cst

from kernlint.remedy.script.source import Script
from kernlint.remedy.script.tables import Display

_COMPILE = ("torch.compile", "torch.compiler.compile")
_KEYWORDS = frozenset({"fullgraph", "dynamic", "backend", "mode", "options", "disable"})
# Libraries' classes that call torch.compile if a flag, a file or the environment tells them to.
_MAY_COMPILE = re.compile(r"(Trainer|TrainingArguments|Accelerator|Fabric|\bLLM|deepspeed\.initialize)$")
# A script that only decorates helpers, and calls such a function of another file, compiles its model there.
_RUNS_A_MODEL = re.compile(r"\.\w*(train|fit|run|main|launch|serve|model)\w*$")
_NOT_MODELS = frozenset({"torch", *sys.stdlib_module_names})
_RETURN_THE_MODULE = ("to", "cuda", "cpu", "half", "bfloat16", "float", "train", "eval", "to_empty")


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
        elif isinstance(call.func, cst.Attribute) and _looks_like_module_compile(script, call, call.func):
            verdict = _is_module(script, call.func.value, ())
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
    own = script.class_named(function)
    return script.meaning(own.bases[0].value if own and own.bases else function) or ""


def uses_inductor(script: Script, site: Site) -> bool:
    """False where the site names another back end, or is disabled."""
    entries = Display(script, site.node).entries() if isinstance(site.node, cst.Call) else []
    given = {entry.name: script.value(entry.value) for entry in entries}
    backend = given.get("backend")
    return given.get("disable") is not True and (backend == "inductor" or not isinstance(backend, str))


def _looks_like_module_compile(script: Script, call: cst.Call, method: cst.Attribute) -> bool:
    """`Module.compile` takes torch.compile's keywords alone, and returns nothing worth keeping."""
    owner = script.meaning(method.value)
    if method.attr.value != "compile" or (owner is not None and "." not in owner):
        return False  # a function of an imported module, such as re.compile
    if not all(arg.star == "**" or (arg.keyword and arg.keyword.value in _KEYWORDS) for arg in call.args):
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


def _is_module(script: Script, node: cst.CSTNode | None, seen: tuple[cst.CSTNode, ...]) -> bool | None:
    """True if `node.compile` surely is `torch.nn.Module.compile`, False if it surely is not, else None.

    Many libraries have a method of that name.
    """
    node = _start_of_chain(node)
    if isinstance(node, cst.Call):
        return _is_module_class(script, node.func, seen)
    if not isinstance(node, cst.Name) or node in seen:
        return None
    if node.value == "self":
        owner = next((outer for outer in script.ancestors(node) if isinstance(outer, cst.ClassDef)), None)
        return _derives_from_module(script, owner, seen)
    # `model = model.cuda()` keeps what the other assignments gave it.
    values = map(_start_of_chain, script.values(node))
    others = (value for value in values if not (isinstance(value, cst.Name) and value.value == node.value))
    verdicts = {_is_module(script, value, (*seen, node)) for value in others}
    return verdicts.pop() if len(verdicts) == 1 else None


def _start_of_chain(node: cst.CSTNode | None) -> cst.CSTNode | None:
    """`model` for `model.cuda().half()`."""
    match node:
        case cst.Call(func=cst.Attribute(value=owner, attr=method)) if method.value in _RETURN_THE_MODULE:
            return _start_of_chain(owner)
    return node


def _is_module_class(script: Script, node: cst.CSTNode, seen: tuple[cst.CSTNode, ...]) -> bool | None:
    package, _, name = (script.meaning(node) or "").rpartition(".")
    if f"{package}.".startswith("torch.nn.") and name[:1].isupper():
        return True
    return _derives_from_module(script, script.class_named(node), seen)


def _derives_from_module(
    script: Script, node: cst.ClassDef | None, seen: tuple[cst.CSTNode, ...]
) -> bool | None:
    if node is None or node in seen:
        return None
    if any(isinstance(item, cst.FunctionDef) and item.name.value == "compile" for item in node.body.body):
        return False
    return _is_module_class(script, node.bases[0].value, (*seen, node)) if node.bases else False
