"""Whose `compile` a call such as `model.compile()` is. Many libraries have a method of that name."""

from __future__ import annotations

import libcst as cst

from kernlint.remedy.script.source import Script

_RETURN_THE_MODULE = frozenset(
    {"to", "cuda", "cpu", "half", "bfloat16", "float", "train", "eval", "to_empty"}
)


def is_torch_module(
    script: Script, node: cst.CSTNode | None, seen: tuple[cst.CSTNode, ...] = ()
) -> bool | None:
    """True if `node.compile` surely is `torch.nn.Module.compile`, False if it surely is not, else None."""
    if isinstance(node, cst.Call):
        if isinstance(node.func, cst.Attribute) and node.func.attr.value in _RETURN_THE_MODULE:
            return is_torch_module(script, node.func.value, seen)
        return _is_module_class(script, node.func, seen)
    if not isinstance(node, cst.Name) or node in seen:
        return None
    if node.value == "self":
        owner = next((outer for outer in script.ancestors(node) if isinstance(outer, cst.ClassDef)), None)
        return _derives_from_module(script, owner, seen) if owner else None
    # `model = model.cuda()` keeps what the other assignments gave it.
    values = [value for value in script.values(node) if _start_of_chain(value) != node.value]
    verdicts = {is_torch_module(script, value, (*seen, node)) for value in values}
    return verdicts.pop() if len(verdicts) == 1 else None


def _start_of_chain(node: cst.CSTNode | None) -> str | None:
    while isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        if node.func.attr.value not in _RETURN_THE_MODULE:
            return None
        node = node.func.value
    return node.value if isinstance(node, cst.Name) else None


def _is_module_class(script: Script, node: cst.CSTNode, seen: tuple[cst.CSTNode, ...]) -> bool | None:
    package, _, name = (script.meaning(node) or "").rpartition(".")
    if f"{package}.".startswith("torch.nn.") and name[:1].isupper():
        return True
    defined = script.definition(node) if isinstance(node, cst.Name) else None
    return _derives_from_module(script, defined, seen) if isinstance(defined, cst.ClassDef) else None


def _derives_from_module(script: Script, node: cst.ClassDef, seen: tuple[cst.CSTNode, ...]) -> bool | None:
    if node in seen:
        return None
    if any(isinstance(item, cst.FunctionDef) and item.name.value == "compile" for item in node.body.body):
        return False
    return _is_module_class(script, node.bases[0].value, (*seen, node)) if node.bases else False
