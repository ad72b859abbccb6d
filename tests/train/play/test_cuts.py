import numpy as np

from believer.train.play.cuts import Cuts


def lengths(cuts, steps, ends_at=None):
    """Of the episodes that were cut, but for each lane's first."""
    found, begun = [], np.zeros(len(cuts.age), bool)
    for _ in range(steps):
        ended = cuts.age + 1 == ends_at
        cut = cuts.due() & ~ended
        found += (cuts.age[cut & begun] + 1).tolist()
        begun |= cut | ended
        cuts.follow(cut | ended, cut)
    return np.array(found)


def test_lanes_that_never_end_are_reset_and_some_episodes_still_grow_long():
    cut = lengths(Cuts(64, longest=0, time_limit=None, first_limit=0, seed=0), 4000)
    assert len(cut) > 200
    assert cut.min() >= 128
    assert 200 < np.median(cut) < 300
    assert cut.max() > 2000


def test_episodes_that_end_by_themselves_are_left_to():
    assert not len(lengths(Cuts(16, 0, time_limit=5000, first_limit=0, seed=0), 1000))
    cuts = Cuts(16, longest=0, time_limit=None, first_limit=0, seed=0)
    lengths(cuts, 1500, ends_at=400)
    assert not len(lengths(cuts, 1500, ends_at=400))


def test_the_limit_on_a_task_that_runs_away_doubles():
    cuts = Cuts(16, longest=200, time_limit=200, first_limit=20, seed=0)
    assert set(lengths(cuts, 200)) == {20}
    cuts.progress = 0.08
    assert lengths(cuts, 400).max() == 40
