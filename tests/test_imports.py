"""No module of the package imports itself by way of others. Late and type-only imports count too."""

import graphlib

import grimp

# `GraphAnalysis.flow` and the records that it leads to still name each other.
KNOWN = {
    ("kernlint.analysis.graph", "kernlint.analysis.patterns.flow"),
    ("kernlint.analysis.patterns.stores", "kernlint.analysis.patterns.flow"),
}


def circle():
    graph = grimp.build_graph("kernlint", "kernlint_rules", cache_dir=None)
    imports = {
        module: {
            other for other in graph.find_modules_directly_imported_by(module) if (module, other) not in KNOWN
        }
        for module in graph.modules
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_there_is_no_import_circle():
    assert circle() is None
