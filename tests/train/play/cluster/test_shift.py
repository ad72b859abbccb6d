"""Who plays the next piece, and how long the learner waits for one."""

from types import SimpleNamespace

import pytest

from believer.train.play.cluster import shift as module
from believer.train.play.cluster.shift import Piece, Shift


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


def play(shift, collector, clock):
    job = shift.claim(collector)
    clock.now += 1
    shift.deliver(collector, Piece(job.stream, None, {}))
    return job


def test_a_fast_collector_fills_rollouts_and_a_stuck_one_is_given_up_at_the_end(clock):
    shift = Shift("policy", seed=0, steps=8, allowed=4, backlog=2)
    stuck = shift.claim("stuck")
    jobs = [play(shift, "fast", clock) for _ in range(2)]
    assert jobs[0].seed not in (None, stuck.seed)
    assert jobs[1].seed is None  # It goes on with its episodes.
    assert shift.claim("fast") is None  # The learner is behind.
    assert [piece.stream for piece in shift.take(2)] == [1, 1]
    play(shift, "fast", clock)
    assert shift.claim("fast") is None  # The budget is spent.
    assert len(shift.take(2)) == 1
    assert shift.take(2) == []


def test_the_last_pieces_are_waited_for_while_they_are_on_time(clock):
    shift = Shift("held_out", seed=0, steps=8, allowed=3)
    jobs = [play(shift, "one", clock), play(shift, "one", clock), shift.claim("other")]
    assert len({job.seed for job in jobs} - {None}) == 3
    clock.now += 2
    assert shift.take(3) is None
    shift.lose("other")
    assert len(shift.take(3)) == 2


def test_nothing_begins_or_is_waited_for_once_the_time_is_up(clock):
    shift = Shift("policy", seed=0, steps=8, allowed=100, until=5)
    play(shift, "one", clock)
    assert shift.take(2) is None
    clock.now = 5
    assert shift.claim("one") is None
    assert len(shift.take(2)) == 1
