from dataclasses import replace
from textwrap import dedent

import pytest

from kernlint.errors import KernlintError
from kernlint.model.run import UserLine
from kernlint.probe.changes.change import Change
from kernlint.remedy.script.edit import edit_script
from tests.remedy.mock_torch import run_script

READS = {"realize_reads_threshold": 6}
OFF = {"triton.mix_order_reduction": False}
KEY = "0123456789abcdef"
PINNED = Change(launch_configs={KEY: {"XBLOCK": 2, "num_warps": 8}})
TWO_SITES = "import torch\na = torch.compile(model)\nb = torch.compile(model, dynamic=True)\n"


def rewritten(text, fix=Change(READS), **where):  # noqa: B008
    result = edit_script("train.py", dedent(text).encode(), fix, **where)
    again = edit_script("train.py", result.content, fix, **where)
    assert (again.content, again.notes) == (result.content, ())
    return result.content.decode(), " ".join(result.notes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.compile(model)  # why", "torch.compile(model, options={X})  # why"),
        ("torch.compile(model, options=None)", "torch.compile(model, options={X})"),
        ("torch.compile(model, mode=None)", "torch.compile(model, options={X})"),
        (
            "net = torch.nn.ReLU().cuda()\nnet.compile()",
            "net = torch.nn.ReLU().cuda()\nnet.compile(options={X})",
        ),
        ("@torch.compile\ndef f(): pass", "@torch.compile(options={X})\ndef f(): pass"),
        (
            'torch.compile(model, mode="reduce-overhead")',
            'torch.compile(model, options={"triton.cudagraphs": True, X})',
        ),
        (
            "torch.compile(\n  model,\n  dynamic=False  # keep\n)",
            "torch.compile(\n  model,\n  dynamic=False,  # keep\n  options={X}\n)",
        ),
        (
            'o = {\n    "a": 1,  # keep\n}\ntorch.compile(model, options=o)',
            'o = {\n    "a": 1,  # keep\n    X,\n}\ntorch.compile(model, options=o)',
        ),
        (
            'torch.compile(model, options={"realize_reads_threshold": 4})',
            "torch.compile(model, options={X})",
        ),
        (
            "def f(o):\n    return torch.compile(model, options=o)",
            "def f(o):\n    return torch.compile(model, options={**(o or {}), X})",
        ),
        (
            "import torch._inductor.config as c\nc.realize_reads_threshold = 4  # keep\ntorch.compile(model)",
            "import torch._inductor.config as c\nc.realize_reads_threshold = 6  # keep\ntorch.compile(model)",
        ),
    ],
)
def test_only_what_must_change_does(before, after):
    expected = after.replace("X", '"realize_reads_threshold": 6')
    assert rewritten(f"import torch\n{before}\n")[0] == f"import torch\n{expected}\n"


def test_the_files_quotes_are_used():
    text, _ = rewritten("import torch\ntorch.compile(model, backend='inductor')\n")
    assert "options={'realize_reads_threshold': 6}" in text


def test_other_libraries_compile_functions_are_not_sites():
    text, notes = rewritten("""\
        import re
        import torch
        re.compile("a")
        code = compile("1", "f", "eval")
        def keras(net):
            net.compile(optimizer="adam")
            return net.compile()
        def shadowed(torch):
            return torch.compile(model)
        slow = torch.compile(model, backend="eager")
        """)
    assert "options" not in text
    assert "\ntorch._inductor.config.realize_reads_threshold = 6\n" in text
    assert "global" in notes


def test_a_global_assignment_goes_below_the_environment_and_above_the_work():
    text, _ = rewritten('''\
        """Doc."""
        import os
        import torch
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = "x"  # read on import
        train()
        import json
        ''')
    assert text.splitlines()[3:7] == [
        'os.environ["TORCHINDUCTOR_CACHE_DIR"] = "x"  # read on import',
        "import torch._inductor.config",
        "",
        "torch._inductor.config.realize_reads_threshold = 6",
    ]


@pytest.mark.parametrize(
    "head",
    [
        "",
        "#!/usr/bin/env python\n# coding: utf-8\n",
        '"""Doc."""',
        "from __future__ import annotations\n",
        "# x",
    ],
)
def test_a_global_assignment_keeps_what_must_be_first(head):
    text, _ = rewritten(head)
    assert text.startswith(head)
    assert run_script(text + "torch.compile(model)").compiles == [READS]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("lambda **kw: torch.compile(model, **kw)", "** arguments"),
        ("lambda b: torch.compile(model, backend=b)", "back end"),
        ("lambda m, o: torch.compile(model, mode=m, options=o)", "both mode and options"),
        ("[functools.partial(torch.compile, dynamic=False)]", "partial"),
    ],
)
def test_a_call_that_options_could_break_gets_a_global_assignment(call, reason):
    text, notes = rewritten(f"import functools, torch\nf = {call}\n")
    assert "\ntorch._inductor.config.realize_reads_threshold = 6\n" in text and text.endswith(f"f = {call}\n")
    assert reason in notes


def test_a_dict_that_two_sites_share_changes_for_the_chosen_one_alone():
    shared = 'import torch\no = {"a": 1}\ntorch.compile(model, options=o)\ntorch.compile(model, options=o)\n'
    assert run_script(rewritten(shared, at=[4])[0]).compiles == [{"a": 1}, {"a": 1, **READS}]


def test_a_patch_around_the_forward_is_not_relied_on():
    text, notes = rewritten("""\
        import torch
        f = torch.compile(model)
        with torch._inductor.config.patch(realize_reads_threshold=6):
            y = f(1)
        """)
    assert 'torch.compile(model, options={"realize_reads_threshold": 6})' in text
    assert "train.py:3" in notes and "misses the backward" in notes


def test_several_sites_need_a_choice():
    with pytest.raises(KernlintError, match=r"2 places \(lines 2, 3\).*--at"):
        rewritten(TWO_SITES)
    assert run_script(rewritten(TWO_SITES, at=[3])[0]).compiles == [{}, READS]
    assert run_script(rewritten(TWO_SITES, at=[2, 3])[0]).compiles == [READS, READS]
    assert run_script(rewritten(TWO_SITES, everywhere=True)[0]).compiles == [READS, READS]


def test_each_captured_site_gets_its_own_settings_though_the_file_has_moved_on():
    captured = {
        UserLine("/cluster/train.py", 2, "a = torch.compile(model)"): READS,
        UserLine("/cluster/train.py", 3, "b = torch.compile(model, dynamic=True)"): OFF,
    }
    text, _ = rewritten("# new\n" + TWO_SITES, Change(READS | OFF), captured=captured)
    assert run_script(text).compiles == [READS, OFF]


def test_a_graph_compiled_inside_a_library_gets_a_global_assignment():
    text, notes = rewritten(TWO_SITES, captured={UserLine("/lib/trainer.py", 2, "torch.compile(net)"): READS})
    assert "options" not in text and "/lib/trainer.py:2" in notes
    assert run_script(text).compiles == [READS, READS]


def test_apply_is_added_once_and_then_extended():
    text, notes = rewritten(TWO_SITES, PINNED)
    assert "imports kernlint" in notes
    other = {"f" * 16: {"XBLOCK": 1, "num_warps": 4}}
    text, _ = rewritten(text, Change(max_reads=10, launch_configs=other))
    text, _ = rewritten(text, Change(launch_configs={KEY: {"XBLOCK": 1, "num_warps": 8}}))
    assert run_script(text).applied == [
        {"max_reads": 10, "launch_configs": {KEY: {"XBLOCK": 1, "num_warps": 8}, **other}}
    ]


def test_text_from_a_fix_stays_text():
    odd = {"a": "\"'\\\n\u2028é"}
    fix = Change(odd, max_reads=3, edits=[replace(*PINNED, label="name\nraise SystemExit")])
    run = run_script(rewritten("import torch\ntorch.compile(model)\n", fix)[0])
    assert run.compiles == [odd] and len(run.applied) == 1


@pytest.mark.parametrize(
    ("content", "at", "message"),
    [
        (b"import torch\ndef f(:\n", [], "not valid Python near line 2"),
        (b"\xff\xfe\x00", [], "cannot be read as Python"),
        (b"# coding: nonsense\n", [], "cannot be read as Python"),
        (TWO_SITES.encode(), [1], "train.py:1 has no torch.compile call; there is one on lines 2, 3"),
        (b"import torch\na, b = torch.compile(f), torch.compile(g)\n", [2], "more than once"),
        (b"import torch\ntorch.compile(f, backend='eager')\n", [2], "does not compile with Inductor"),
        (
            b"import torch\ntorch.compile(f, options={'realize_reads_threshold': n})\n",
            [],
            "computes the value",
        ),
        (
            b"from torch._inductor import config as c\n" + b"c.realize_reads_threshold = 1\n" * 2,
            [],
            "not set in one clear place",
        ),
    ],
)
def test_what_is_unclear_is_refused(content, at, message):
    with pytest.raises(KernlintError, match=message):
        edit_script("train.py", content, Change(READS), at=at)


def test_statements_go_above_a_line_that_imports_torch_and_goes_on_to_use_it():
    text, _ = rewritten("import torch; torch.compile(model)\n", everywhere=True)
    assert run_script(text).compiles == [READS]


def test_a_name_that_the_script_has_taken_is_not_imported_over():
    with pytest.raises(KernlintError, match="uses the name kernlint"):
        rewritten("import torch\nkernlint = 3\n", PINNED)
