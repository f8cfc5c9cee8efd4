"""The replay of a run's requests through torch's caching allocator."""

import json
import math
import random
from pathlib import Path

import pytest

from kernlint.analysis.memory.allocator import joined, needed_bytes, reserved_bytes
from tests.support import run_kernlint, torch_python

MIB = 1 << 20
# A small tensor that lasts is cut from the segment that a large one left, and a larger one follows.
PINNED = [(1, 1000 * MIB), (1, 0), (2, 30 * MIB), (3, 1000 * MIB)]


def at_random(seed):
    chance, live, requests = random.Random(seed), [], []
    for number in range(1, 300):
        live.append(number)
        requests.append((number, 512 * round(2 ** chance.uniform(0, 19))))
        while live and chance.random() < 0.46:
            requests.append((live.pop(chance.randrange(len(live))), 0))
    return requests


def test_a_segment_is_given_back_only_when_all_of_it_is_free():
    assert reserved_bytes([(1, 1000 * MIB), (1, 0), (2, 1010 * MIB)], 1500 * MIB) == 1010 * MIB
    assert reserved_bytes(PINNED, 1500 * MIB) is None


@pytest.mark.parametrize("room", [500, 1500, 1999, 2000, 4000])
def test_the_need_is_on_the_side_of_the_card_that_the_run_is(room):
    needed = needed_bytes(PINNED, 1030 * MIB, room * MIB)
    assert needed == pytest.approx(2000 * MIB, rel=0.002)
    assert (needed <= room * MIB) == (room >= 2000)


def test_what_one_step_leaves_is_what_the_next_finds():
    first = [(7, 512)], [(8, 1024), (9, 2048)]
    later = [(1, 512), (2, 1024), (3, 4096)], [(2, 0)]
    assert list(joined([first, later])) == [(1, 512), (2, 1024), (3, 2048), (3, 0), (4, 4096), (2, 0)]


@pytest.mark.torch
@pytest.mark.parametrize("release", ["2.11", "2.16"])
def test_torchs_own_allocator_holds_the_same(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(MIB))  # so that segments lie as on a card
    runs = [(PINNED, 1500 * MIB)]
    for requests in map(at_random, range(12)):
        unlimited = reserved_bytes(requests, math.inf)
        runs += [(requests, round(share * unlimited) + MIB) for share in (0.6, 0.95, 2)]
    Path("requests.json").write_text(json.dumps(runs))
    program = Path(__file__).with_name("allocate.py")
    done = run_kernlint(
        "capture", "--gpu", "h100", "--python", torch_python(release), "--", "python", program
    )
    held = json.loads((done.stdout + done.stderr).partition("held ")[2].splitlines()[0])
    # Of two equal free blocks, releases differ in which they take.
    assert held == pytest.approx([reserved_bytes(*run) or 0 for run in runs], rel=0.005)
    assert 1 < held.count(0) < len(held) / 2
