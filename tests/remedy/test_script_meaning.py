"""A script is run before and after its edit. It must do the same, but for the fix in every compile."""

import re
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernlint.errors import KernlintError
from kernlint.probe.changes.change import Change
from kernlint.remedy.script.edit import edit_script
from tests.remedy.mock_torch import run_script

READS = {"realize_reads_threshold": 6}
HELPERS = """\
import functools, library, os
def prepare():
    os.environ["TORCHINDUCTOR_IN_A_HELPER"] = "1"
class Graph:
    def compile(self):
        print("not torch's")
"""
STATEMENTS = [
    "SEED = 0",
    "print('work')",
    "os.environ['TORCHINDUCTOR_MAX_AUTOTUNE'] = '1'",
    "os.environ.update(TORCH_LOGS='recompiles')",
    "os.environ.setdefault('OMP_NUM_THREADS', '1')",
    "if True:\n    os.environ['CUDA_VISIBLE_DEVICES'] = '0'",
    "prepare()",
    "library.setup()",
    "Graph().compile()",
    "graph = Graph()\ngraph.compile()",
]
COMPILES = [
    "torch.compile(model)",
    "kw = dict(a=1); kw.pop('a')\ntorch.compile(model, **kw)",
    "def build(**kw):\n    return torch.compile(model, **kw)\nbuild()",
    "jit = functools.partial(torch.compile, dynamic=False)\njit(model, mode='reduce-overhead')",
    "jit = functools.partial(torch.compile, mode='max-autotune')\njit(model, mode='reduce-overhead')",
    "jit = functools.partial(torch.compile)\njit(model, options={'a': 1})",
    "jit = functools.partial(torch.compile, dynamic=False)\njit(model)",
    "@torch.compile\ndef metric(): pass\nlibrary.Trainer(model)",
    "@torch.compile\ndef metric(): pass\nlibrary.train(model)",
    "torch.compile(model)\nlist(map(torch.compile, [model]))",
    "net = torch.nn.Linear()\nnet.compile()",
    "model.compile()",
]
FRAMES = [
    lambda body: body,
    lambda body: f"def main():\n{indent(body, '    ')}\nmain()",
    lambda body: f"def main():\n  'Doc.'\n{indent(body, '  ')}\nif __name__ == '__main__':\n  main()",
    lambda body: f"if __name__ == '__main__':\n{indent(body, '    ')}",
]
CHANGES = [
    Change(READS),
    Change({"freezing": True, "activation_memory_budget": 0.5}),
    Change(READS, store=("cos",)),
]


@st.composite
def scripts(draw):
    some = st.lists(st.sampled_from(STATEMENTS), max_size=2)
    lazy = draw(st.booleans())
    body = [*draw(some), *["import torch"] * lazy, *draw(some), draw(st.sampled_from(COMPILES)), *draw(some)]
    return HELPERS + "import torch\n" * (not lazy) + draw(st.sampled_from(FRAMES))("\n".join(body)) + "\n"


def edited(text, change=CHANGES[0], **how):
    return edit_script("train.py", text.encode(), change, **how).content.decode()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(scripts(), st.sampled_from(CHANGES), st.booleans())
def test_a_script_means_what_it_meant(text, change, measured):
    try:
        written = edited(text, change, measured=measured)
    except KernlintError:
        assert re.search(r"(?s)model\.compile\(\).*(environ|prepare)", text)  # whose compile is it?
        return
    before, after = run_script(text), run_script(written)
    assert (after.environments, after.printed) == (before.environments, before.printed)
    assert after.compiles == [options | change.options for options in before.compiles]
    assert after.applied == [{"store": ["cos"]}] * change.needs_apply
    assert edited(written, change, measured=measured) == written


def test_a_global_setting_is_every_threads_default_and_stays_so_when_it_changes():
    text = edited("import torch\ntorch.compile(model)\n", everywhere=True)
    assert run_script(text).defaults == READS
    run = run_script(edited(text, Change({"realize_reads_threshold": 9})))
    assert [run.defaults] == run.compiles == [{"realize_reads_threshold": 9}]


def test_a_measured_setting_overrides_a_sites_own_options_as_it_did_when_measured():
    text = "import torch\ntorch.compile(model, mode='reduce-overhead')\ntorch.compile(model)\n"
    off = {"triton.cudagraphs": False}
    assert run_script(edited(text, Change(off), measured=True)).compiles == [off, off]


def test_a_function_that_another_file_calls_gets_the_fix_after_its_environment():
    text = "import os, torch\ndef main():\n    os.environ['TORCH_LOGS'] = 'a'\n    torch.compile(model)\n"
    run = run_script(edited(text, everywhere=True) + "main()")
    assert run.compiles == [READS] and run.environments["inductor"] == {"TORCH_LOGS": "a"}


def test_a_function_that_is_spawned_gets_the_fix_itself():
    text = "import os, torch\ndef work():\n    torch.compile(model)\nif __name__ == '__main__':\n"
    text += "    os.environ['TORCH_LOGS'] = 'a'\n    spawn(work)\n"
    as_a_child = "__name__ = '__mp_main__'\n" + edited(text, everywhere=True) + "work()"
    assert run_script(as_a_child).compiles == [READS]


def test_ops_are_added_to_those_that_the_script_names():
    text = "import kernlint\nkernlint.apply(store='sin')\n"
    run = run_script(edited(text, Change(aten=("gather",), store=("cos",))))
    assert run.applied == [{"store": ["sin", "cos"], "aten": ["gather"]}]


def test_a_scope_follows_its_line_as_the_edit_moves_it():
    change = Change(READS, store=("cos@other.py:3", "cos@train.py:3"))
    text = edited("import torch\ntorch.compile(model)\nprint('the line')\n", change, measured=True)
    line = text.splitlines().index("print('the line')") + 1
    assert run_script(text).applied == [{"store": ["cos@other.py:3", f"cos@train.py:{line}"]}]
    assert edited(text, change, measured=True) == text


@pytest.mark.parametrize(
    ("code", "how", "message"),
    [
        (
            "if a:\n    os.environ['TORCH_LOGS'] = 'a'\n    torch.compile(f)",
            {"everywhere": True},
            "no safe place",
        ),
        ("os.environ['TORCH_LOGS'] = 'a'; torch.compile(f)", {"everywhere": True}, "no safe place"),
        ("net.compile()\nos.environ['TORCH_LOGS'] = 'a'", {}, "may compile before"),
        ("net.compile(options=mine)", {}, "add --at train.py:2"),
        ("class G:\n    def compile(self): pass\nG().compile()", {"at": [4]}, "no torch.compile call"),
    ],
)
def test_what_is_unsure_is_refused(code, how, message):
    with pytest.raises(KernlintError, match=message):
        edited(f"import os, torch\n{code}\n", **how)
