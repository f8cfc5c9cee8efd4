"""Which of a script's statements set the environment variables that torch reads when it is imported."""

from __future__ import annotations

import re
import sys

import libcst as cst

from kernlint.remedy.script.source import Script, imported_packages

_READ_ON_IMPORT = re.compile(
    r"TORCH|TRITON|INDUCTOR|AOT|CUDA|CUBLAS|CUDNN|NCCL|HIP|ROC|OMP|MKL|THREADS|^CXX$|^CC$|TMPDIR"
)
_CHANGES_A_TABLE = ("update", "setdefault", "pop", "clear", "__setitem__")
_CHANGES_ITS_TARGET = (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.Del)
_SETS_ENVIRONMENT = re.compile(r"dotenv|(set|setup|init|load|configure)_?\w*_env(iron\w*|_vars?)?$")
_KNOWN_PACKAGES = {"torch", "kernlint", *sys.stdlib_module_names}
_PREPARES = re.compile(r"init|setup|config|prepare|bootstrap|patch|env|seed")


def sets_environment(script: Script, node: cst.CSTNode) -> bool:
    """Whether it may set a variable that torch reads."""
    key = _variable_set(script, node)
    name = None if key is None else script.value(key)
    return key is not None and (not isinstance(name, str) or bool(_READ_ON_IMPORT.search(name)))


def _variable_set(script: Script, node: cst.CSTNode) -> cst.CSTNode | None:
    """The expression that names the environment variable which `node` sets, or `node` if none does."""
    parent = script.parent(node)
    if isinstance(node, cst.Call):
        owner, _, function = (script.meaning(node.func) or "").rpartition(".")
        if (owner == "os.environ" and function in _CHANGES_A_TABLE) or function in ("putenv", "unsetenv"):
            return node.args[0].value if node.args and not node.args[0].keyword else node
        return node if _SETS_ENVIRONMENT.search(function) else None
    if isinstance(parent, _CHANGES_ITS_TARGET) and parent.target is node:
        if isinstance(node, cst.Subscript) and script.meaning(node.value) == "os.environ":
            return node.slice[0].slice
        return node if isinstance(parent, cst.AugAssign) and script.meaning(node) == "os.environ" else None
    return None


def sets_the_scene(script: Script, node: cst.CSTNode) -> bool:
    """Whether a statement only imports, or sets the path or the environment."""
    if isinstance(node, (cst.Import, cst.ImportFrom, cst.Pass)):
        return True
    if isinstance(node, (cst.SimpleStatementLine, cst.SimpleStatementSuite, cst.IndentedBlock)):
        return all(sets_the_scene(script, child) for child in node.body)
    if isinstance(node, (cst.Try, cst.If)):
        return sets_the_scene(script, node.body) and not getattr(node, "orelse", None)
    if isinstance(node, cst.Expr) and isinstance(node.value, cst.Call):
        sets_path = (script.meaning(node.value.func) or "").startswith("sys.path.")
        return sets_path or bool(_variable_set(script, node.value))
    return isinstance(node, cst.Assign) and bool(_variable_set(script, node.targets[0].target))


def may_set_environment(script: Script, node: cst.CSTNode) -> bool:
    """Whether it runs code of another file that could: an import, or a call with a name such as `setup`."""
    if isinstance(node, (cst.Import, cst.ImportFrom)):
        return not imported_packages(node) <= _KNOWN_PACKAGES
    if not isinstance(node, cst.Call):
        return False
    meaning = script.meaning(node.func) or ""
    is_foreign = meaning.partition(".")[0] not in _KNOWN_PACKAGES
    prepares = is_foreign and _PREPARES.search(meaning.rpartition(".")[2])
    return bool(prepares) or any(script.meaning(arg.value) == "os.environ" for arg in node.args)
