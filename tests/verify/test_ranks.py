import multiprocessing

from kernlint.probe.verify import ranks
from kernlint.probe.verify.ranks import Ballot


def test_every_rank_gets_the_same_answers(tmp_path):
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def vote(votes):
        ballot = Ballot(tmp_path, 3)
        answers.put([ballot.unanimous(mine) for mine in votes])

    for votes in ([False, True, True], [True, False, True], [True, True, True]):
        context.Process(target=vote, args=(votes,)).start()
    assert [answers.get() for _ in range(3)] == [[False, False, True]] * 3


def test_a_rank_that_steps_alone_waits_once_and_never_settles(tmp_path, monkeypatch):
    ballot = Ballot(tmp_path, 2)
    monkeypatch.setattr(ranks, "_PATIENCE_SECONDS", 0.01)
    assert not ballot.unanimous(True)
    monkeypatch.setattr(ranks, "_PATIENCE_SECONDS", 1e6)
    assert (ballot.unanimous(True), ballot.missed) == (False, True)
