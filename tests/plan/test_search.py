"""The search of `kernlint plan`, against loads whose answer is known."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernlint.errors import KernlintError
from kernlint.experiment.plan import search
from kernlint.experiment.plan.axis import parse_axis


def axis_of(values):
    return parse_axis(f"N={values}", ["train", "--n={N}"])


def searched(values, load):
    axis, loads, rounds = axis_of(values), {}, 0
    while wanted := search.next_values(axis, loads):
        assert not loads.keys() & set(wanted)
        loads |= {value: load(value.size) for value in wanted}
        rounds += 1
    best = search.largest(loads)
    return best and best.size, rounds, loads


def truth(values, load):
    return max((v.size for v in axis_of(values).values if (load(v.size) or 2) <= 1), default=None)


@settings(derandomize=True, deadline=None)
@given(st.floats(0.01, 0.95), st.floats(0.0005, 0.5), st.floats(0, 1.1))
def test_a_batch_is_found_exactly(fixed, each, optimizer):
    def load(batch):
        return max(fixed + each * batch, optimizer)

    best, rounds, loads = searched("1..512", load)
    assert best == truth("1..512", load)
    assert rounds <= (3 if optimizer <= fixed else 6)
    assert best in (None, 512) or best + 1 in [value.size for value in loads]


@settings(derandomize=True, deadline=None)
@given(st.floats(0.01, 0.9), st.floats(1e-6, 1e-4), st.floats(0, 1e-8))
def test_a_length_whose_memory_grows_as_a_square_is_found_in_three_rounds(fixed, each, square):
    def load(length):
        return fixed + each * length + square * length**2

    best, rounds, _ = searched("128..131072", load)
    assert best == truth("128..131072", load)
    assert rounds <= 3


def test_loads_that_fragmentation_scatters_take_few_rounds():
    rounds = []
    for seed in range(100):
        full = round(10 ** random.Random(seed).uniform(1, 4))

        def load(batch, seed=seed, full=full):
            return (0.1 + 0.9 * batch / full) * random.Random(f"{seed} {batch}").uniform(0.994, 1.006)

        best, count, loads = searched("1..16384", load)
        assert best == pytest.approx(full, rel=0.02, abs=1)
        assert any(best < value.size <= max(1.01 * best, best + 1) and loads[value] > 1 for value in loads)
        rounds.append(count)
    assert sum(count <= 3 for count in rounds) >= 80


@pytest.mark.parametrize("jump", [3, 40, 77, 300])
def test_a_jump_in_the_load_is_found(jump):
    best, rounds, _ = searched("1..512", lambda n: 0.2 + n / 5000 + (n > jump))
    assert (best, rounds <= 8) == (jump, True)


@pytest.mark.parametrize(
    ("values", "load", "expected"),
    [
        ("1..512", lambda n: None if n % 8 else 0.1 + n / 60, 48),
        ("128..65536", lambda n: None if n > 4096 else 0.1 + n / 50000, 4096),
        ("1..512", lambda n: None if n == 128 else 0.1 + n / 333.5, 300),
        ("1..512", lambda n: None if n > 1 else 0.5, 1),
        ("1..512", lambda n: None, None),
    ],
    ids=["multiples", "a limit of its own", "one value", "all but the lowest", "all"],
)
def test_a_failure_is_not_taken_for_a_full_card(values, load, expected):
    best, _, loads = searched(values, load)
    assert best == expected
    assert len(loads) <= 16


@pytest.mark.parametrize("values", ["8,1,4", "small, base ,large", "3..6", "0.5,0.25"])
def test_a_few_values_are_all_captured_in_one_round(values):
    _, rounds, loads = searched(values, lambda size: 0.5)
    assert (rounds, sorted(loads)) == (1, axis_of(values).values)


def test_a_value_reaches_the_command_as_it_was_written():
    axis = axis_of("08,0.50,2")
    assert [axis.filled(["a{N}", "{M}"], value) for value in axis.values] == [
        ["a0.50", "{M}"],
        ["a2", "{M}"],
        ["a08", "{M}"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("N", "not understood"),
        ("=1..4", "not understood"),
        ("N=8..4", "the smaller first"),
        ("N=1...4", "no range"),
        ("N=1.5..4", "no range"),
        ("N=1..4,8", "mixes"),
        ("N=1..1,024", "mixes"),
        ("N=1,,2", "empty"),
        ("M=1..4", "has no {M}"),
    ],
)
def test_a_wrong_vary_names_its_cause(text, cause):
    with pytest.raises(KernlintError, match=cause):
        parse_axis(text, ["{N}"])
