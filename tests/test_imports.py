"""No module of the package imports itself by way of others. Late and type-only imports count too."""

import ast
import graphlib
from collections import Counter

import grimp

from tests.support import ROOT


def circle():
    graph = grimp.build_graph("kernlint", "kernlint_rules", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_there_is_no_import_circle():
    assert circle() is None


def test_no_two_public_classes_share_a_name():
    files = [file for folder in ("kernlint", "rules") for file in (ROOT / folder).rglob("*.py")]
    statements = (statement for file in files for statement in ast.parse(file.read_bytes()).body)
    names = Counter(statement.name for statement in statements if isinstance(statement, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
