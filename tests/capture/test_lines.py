"""Finding the user's lines in what a cache kept, and joining them to the graph. No torch is needed."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import kernlint
from kernlint.capturing.folder import prepare_folder
from kernlint.probe.capture.lines import origins
from kernlint.probe.capture.stacks import FxNode, TracedGraph, owner
from tests.generated import copy, empty, module_text, tensor

LIBRARY = ("/env/site-packages/lib/layers.py", 9, "return x.sum(-1)")
CALL = f"""\
buf0 = {empty(4)}
# Topologically Sorted Source Nodes: [y, total], Original ATen: [aten.view, aten.sum]
triton_poi_0.run(x, buf0, 4, stream=stream0)
return (buf0, )"""
FX_TEXT = """\
class GraphModule(torch.nn.Module):
    def forward(self, x):
        # File: /old/model.py:3 in forward, code: y = x.view(-1)
        y: "f32[4]" = torch.ops.aten.view.default(x, [-1])

        # File: /env/site-packages/lib/layers.py:9 in total, code: return x.sum(-1)
        total: "f32[]" = torch.ops.aten.sum.default(view)
"""


def node(name, op, *frames):
    trace = "".join(f'  File "{path}", line {line}, in f\n    {code}\n' for path, line, code in frames)
    return FxNode("", name, (op,), trace)


def analyzed(traced, kept=(), backward=False):
    text = module_text(CALL, {"x": tensor(4)}, [copy("triton_poi_0", elements=4)])
    graph = SimpleNamespace(
        source_code=text,
        traced_nodes=kept,
        inductor_post_grad_graph_str=FX_TEXT,
        cache_linemap=[],
        fx_kwargs={"is_backward": backward},
    )
    prepare_folder("run")
    Path("run/graphs/a.py").write_text(text)
    record = {"record": "graph", "graph": "a", **origins(graph, TracedGraph(traced))}
    Path("run/processes/1-1.jsonl").write_text(json.dumps(record) + "\n")
    return kernlint.analyze("run").analyses[0]


def lines_of(*args, **kwargs):
    run = analyzed(*args, **kwargs).graph.run
    assert list(run.statement_lines.values()) == list(run.user_lines.values())
    return [(line.path, line.line) for line in run.user_lines.get("triton_poi_0", ())]


def program(path, first, names=("y", "total")):
    return [
        node(names[0], "view", (path, first, "y = x.view(-1)")),
        node(names[1], "sum", (path, first + 1, "total = layers.total(y)"), LIBRARY),
    ]


OLD, NOW = program("/old/model.py", 3), program("/new/model.py", 13, names=("a", "b"))
MOVED = [("/new/model.py", 14), ("/new/model.py", 13), LIBRARY[:2]]


def test_cached_lines_are_moved_and_the_users_heaviest_comes_first():
    assert lines_of(NOW, kept=OLD) == MOVED


def test_a_backward_graph_that_was_cached_without_the_probe():
    assert lines_of(NOW, backward=True) == MOVED


def test_lines_of_another_program_give_way_to_dynamos_nodes():
    other = [node("total", "sum", ("/new/other.py", 5, "total = y.sum()"))]
    assert lines_of(other, kept=OLD) == [("/new/other.py", 5)]


def test_a_line_that_cannot_be_checked_is_not_reported():
    assert lines_of([], kept=OLD) == []


@pytest.mark.parametrize(("script", "whose"), [("-c", "user"), ("train.py", "machinery")])
def test_code_from_a_string_is_the_users_only_if_the_program_is(monkeypatch, script, whose):
    monkeypatch.setattr("sys.argv", [script])
    assert owner.__wrapped__("<string>") == whose
