import pytest

from kernlint.parse import tree
from kernlint.parse.cst import parse_lines
from kernlint.parse.patterns import filled, pattern_of
from kernlint.parse.syntax import Syntax


def parse(text):
    return Syntax().parse(text)


def test_statements_keep_their_lines_across_brackets_strings_and_comments():
    text = 'a = f(  # ) (\n    1,\n)\n"""one (\ntwo"""\n\nb = "#"; del a  # reuse\n'
    assert [(s.kind, s.line, s.last_line) for s in parse(text)] == [
        ("assign", 0, 2),
        ("expr", 3, 4),
        ("assign", 6, 6),
        ("del", 6, 6),
    ]


def test_arms_hang_on_their_if():
    (first,) = parse("if a:\n    x = 1\nelif b:\n    x = 2\nelse:\n    x = 3\n")
    (second,) = first.orelse
    assert [tree.plain(arm[0].value) for arm in (first.body, second.body, second.orelse)] == [1, 2, 3]


def test_a_bad_line_spoils_only_itself():
    assert [s.kind for s in parse("a = 1\nb = = 2\nc = 3\n")] == ["assign", "unreadable", "assign"]


@pytest.mark.parametrize(
    "expression",
    [
        "(" * 5000 + "1" + ")" * 5000,
        "[" * 5000,
        "-" * 50_000 + "1",
        "not " * 50_000 + "1",
        "1" + " + 1" * 50_000,
        "1" + " ** 1" * 50_000,
        "a" + ".b" * 50_000,
        "a" + "()" * 50_000,
        "'s' " * 50_000,
        "lambda a, b: " * 20_000 + "1",
        "f'{" + "(" * 5000 + "1" + ")" * 5000 + "}'",
    ],
    ids=lambda text: text[:8],
)
def test_deep_nesting_is_refused_before_it_reaches_the_native_parser(expression):
    (statement,) = parse(f"x = {expression}\n")
    assert statement.kind == "unreadable"
    assert "over" in statement.value.value


@pytest.mark.parametrize(
    "expression", ["-" * 1400 + "1", "1" + "**1" * 450, "1" + "+1" * 700, "(" * 59 + "1" + ")" * 59], ids=len
)
def test_nesting_just_inside_the_limits_does_not_crash(expression):
    assert parse(f"x = {expression}\ny = 1\n")[1].kind == "assign"


def test_decorator_arguments_become_plain_data():
    (statement,) = parse(
        "x = {'hint': Hint.INNER, (0,): [['a', -16]], 'set': set(), 'made': Card(cc=90), 'f': f(1)}"
    )
    assert tree.plain(statement.value) == {
        "hint": "INNER",
        (0,): (("a", -16),),
        "set": (),
        "made": {"cc": 90},
        "f": None,
    }


@pytest.mark.parametrize(
    "line",
    [
        "tmp3 = tmp1 * tmp1 + 1.e5 - 0x1f2 + 1e-5",
        "buf1 = f(x1, key2=buf0.view1(2), mode='tmp1 # tmp2')[i0:i1, {k1: v1}]",
        "a . b1 = b1",
        "_hole_0 = tmp1 + _hole_1",
        "x1 = '_hol\\x65_0'",
        "def kernel_3(in_ptr0, BLOCK1: tl.constexpr): pass",
        "for r0_1 in range(n1): del tmp2; tmp3 += r0_1",
        "x\u00b21 = y1",
        "tmp1 = tmp2 +",
    ],
)
def test_a_line_read_through_its_pattern_is_the_line_itself(line):
    pattern, names = pattern_of(line)
    assert filled(parse_lines([pattern])[0], names) == parse_lines([line])[0]


def test_lines_that_differ_in_numbered_names_share_a_pattern():
    assert pattern_of("tmp3 = tl.load(in_ptr0 + x1)")[0] == pattern_of("tmp41 = tl.load(ws2 + r0_1)")[0]
