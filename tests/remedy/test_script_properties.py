"""Scripts are drawn from the forms that people write; the rewritten one is then run against a mock torch."""

import io
import re
import tokenize

from hypothesis import given, settings
from hypothesis import strategies as st

from kernlint.probe.changes.change import Change
from kernlint.remedy.script.edit import edit_script
from tests.remedy.mock_torch import run_script

IMPORTS = [
    ("import torch", "torch.compile"),
    ("import torch as th", "th.compile"),
    ("import os, torch.nn", "torch.compile"),
    ("from torch import compile", "compile"),
    ("from torch import nn, compile as jit", "jit"),
    ("from torch import *", "compile"),
    ("import torch; speed_up = torch.compile", "speed_up"),
    ("try:\n    import torch\nexcept ImportError:\n    torch = None", "torch.compile"),
]
# Statements that come first, and the keywords that the site is given.
KEYWORDS = [
    ("", []),
    ("", ["dynamic=False", "fullgraph = True"]),
    ("", ["backend='inductor'", "options=None"]),
    ("", ["mode='max-autotune'"]),
    ("", ["mode=('reduce-overhead')", "dynamic=(None)"]),
    ("", ["mode='lite'"]),
    ("", ["mode='reduce-overhead'", "options=None"]),
    ("", ["mode=None", "options={}"]),
    ("mode = 'max-autotune'", ["mode=mode"]),
    ("fast = False", ["mode='max-autotune' if fast else None"]),
    ("", ["options={'epilogue_fusion': True, 'realize-reads-threshold': 2}"]),
    ("", ["options=dict(max_fusion_size=8)"]),
    ("OPTS = {\n    'a': 1,  # é first\n    'b': (2)  # last\n}", ["options=OPTS"]),
    ("OPTS: dict = dict(\n  a=1,\n)", ["options=OPTS"]),
    ("OPTS = {'a': 1\n  , 'b': 2\n  ,\n}", ["options=OPTS"]),
    ("OPTS = {}\nOPTS['realize_reads_threshold'] = 1", ["options=OPTS"]),
    ("OPTS = {}\nOPTS.update({'triton.mix_order_reduction': True})", ["options=OPTS"]),
    ("OPTS = None\nif 1: OPTS = {'a': 1}", ["options=OPTS"]),
    ("BASE = {'realize_reads_threshold': 1}", ["options={'realize_reads_threshold': 2, **BASE}"]),
    ("BASE = {'a': 1}", ["options=BASE | {'b': 2}"]),
    ("KW = dict(mode='max-autotune', dynamic=False)", ["**KW"]),
    ("KW = {'options': {'a': 1}}", ["**KW"]),
    ("KW = {}\nKW['mode'] = 'max-autotune'", ["**KW"]),
    ("from torch._inductor import config as cfg\ncfg.realize_reads_threshold = 2  # mine", []),
    ("from torch._inductor.config import triton as t\nt.mix_order_reduction = True", ["dynamic=True"]),
    ("import torch._inductor.config as c\nif 0:\n    c.realize_reads_threshold = 2", []),
    (
        "import torch._inductor.config as c\nc.realize_reads_threshold = 2",
        ["options={'realize_reads_threshold': 3}"],
    ),
]
FORMS = [
    ("ü = 'ü'; compiled = {compile}({arguments})  # site", ["model"]),
    ("def build():\n\treturn {compile}({arguments})  # site\nbuild()", ["model"]),
    ("@{compile}({arguments})  # site\ndef f():\n    pass", []),
    ("from torch.nn import Linear\nnet = Linear()\nnet.compile({arguments})  # site", []),
    ("import functools as ft\nft.partial({arguments})(model)  # site", ["{compile}"]),
]
LAYOUTS = [
    lambda arguments: ", ".join(arguments),
    lambda arguments: "".join(f"{argument} ," for argument in arguments),
    lambda arguments: "".join(f"\n    {argument},  # why" for argument in arguments) + "\n",
    lambda arguments: "\n  " + ",\n  ".join(arguments) + "  # end\n",
]
VALUES = {
    "realize_reads_threshold": st.integers(5, 64),
    "triton.mix_order_reduction": st.just(False),
    "triton.mix_order_reduction_split_size": st.sampled_from([16, 32]),
    "activation_memory_budget": st.just(0.5),
}
CONFIG = st.fixed_dictionaries({"XBLOCK": st.sampled_from([1, 2]), "num_warps": st.just(8)})
FIXES = st.builds(
    Change,
    options=st.fixed_dictionaries({}, optional=VALUES),
    store=st.sampled_from([(), ("cos", "sin@a.py:1")]),
    max_reads=st.none() | st.just(10),
    launch_configs=st.dictionaries(st.sampled_from(["0" * 16, "f" * 16]), CONFIG),
)


@st.composite
def scripts(draw):
    imports, compile_name = draw(st.sampled_from(IMPORTS))
    setup, keywords = draw(st.sampled_from(KEYWORDS))
    form, positional = draw(st.sampled_from(FORMS))
    arguments = draw(st.sampled_from(LAYOUTS))([*positional, *keywords]).replace("{compile}", compile_name)
    site = form.format(compile=compile_name, arguments=arguments)
    if form.startswith("@") and not keywords and draw(st.booleans()):
        site = f"@{compile_name}  # site\ndef f():\n    pass"
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]))
    head = (
        "# -*- coding: latin-1 -*-\n" if encoding == "latin-1" else draw(st.sampled_from(["", '"""é"""\n']))
    )
    gap = draw(st.sampled_from(["\n", "\n\n\n# über\n", "  \n\x0c\n"]))
    text = head + imports + gap + setup + "\n" + site + draw(st.sampled_from(["", "\n", "\n\n# fin"]))
    newline = draw(st.sampled_from(["\n", "\r\n"]))
    return text.replace("\n", newline).encode(encoding), encoding, newline


def comments(content):
    return [
        token.string
        for token in tokenize.tokenize(io.BytesIO(content).readline)
        if token.type == tokenize.COMMENT
    ]


def is_subsequence(short, long):
    remaining = iter(long)
    return all(item in remaining for item in short)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(scripts(), FIXES)
def test_a_rewrite_passes_the_fix_and_keeps_the_rest(script, fix):
    before, encoding, newline = script
    after = edit_script("train.py", before, fix).content

    run = run_script(after)
    assert run.compiles == [run_script(before).compiles[0] | fix.options]
    assert run.applied == ([fix.apply_keywords] if fix.needs_apply else [])

    assert edit_script("train.py", after, fix).content == after
    assert is_subsequence(comments(before), comments(after))
    assert tokenize.detect_encoding(io.BytesIO(after).readline)[0] == {"latin-1": "iso-8859-1"}.get(
        encoding, encoding
    )
    assert set(re.findall(r"\r?\n|\r", after.decode(encoding))) == {newline}
    # Nothing is taken away, white space included, but a mode and the values that the fix replaces.
    replaceable = r"mode|'(max-autotune|reduce-overhead)'|None|True|\d"
    assert is_subsequence(re.sub(replaceable, "", before.decode(encoding)), after.decode(encoding))
    assert fix or after == before
