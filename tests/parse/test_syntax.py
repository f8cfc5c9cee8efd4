import pytest

from kernlint.parse import tree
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
