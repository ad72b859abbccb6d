"""The benchmark tasks earn what their references say, and the table scales by them."""

import numpy as np
import pytest

from believer.evaluate import evaluate
from benchmarks.tasks import bandit, machine, market
from benchmarks.tasks.plant import UnstablePlant
from benchmarks.tasks.rock_sample import RockSample
from benchmarks.yardstick.rows import ROWS
from benchmarks.yardstick.table import scaled, table


def test_walking_straight_out_of_rock_sample():
    walked = evaluate(lambda _: 1, RockSample, env_args={"discount": 0.95}, episodes=2)
    assert walked.mean_return == pytest.approx(7.35, abs=0.005)


def test_the_plant_runs_away_when_it_is_left_alone():
    assert evaluate(lambda _: [0], UnstablePlant, episodes=10).mean_return < -1e5


def test_the_bandits_optimum_is_the_known_one():
    assert bandit.best_return((9, 0), (0, 10)) == pytest.approx(10 / 11)
    assert bandit.best_return() == pytest.approx(12.43, abs=0.005)


def test_a_kalman_filter_earns_the_markets_reference():
    def filtering(change, first, kept=np.zeros(4)):  # noqa: B008
        gain = kept[3] / (kept[3] + market.NOISE**2)
        kept[:3] = market.PERSISTENCE * (kept[:3] + gain * (change - kept[:3]))
        kept[3] = market.PERSISTENCE**2 * (kept[3] * (1 - gain) - 1) + 1
        kept[:] = (0, 0, 0, 1) if first else kept
        return kept[:3]

    result = evaluate(filtering, market.Market, episodes=150)
    assert result.mean_return == pytest.approx(market.best_return(), abs=3 * result.stderr)


def test_a_rule_of_thumb_comes_near_the_machines_optimum_and_not_above():
    def rule(seen):
        return {machine.FAULTY: 1, machine.WORN: 2}.get(seen["report"], 0)

    result = evaluate(rule, machine.Machine, episodes=150)
    assert (
        machine.best_return() - 3 < result.mean_return < machine.best_return() + 2 * result.stderr
    )


def test_scores_are_scaled_from_random_play_and_a_failed_seed_counts():
    assert scaled(7, random=1, reference=9) == 0.75
    assert scaled(-4.8, random=-1e7, reference=-2.4) == 0.5
    (echo,) = (row for row in ROWS if row.name == "echo")
    runs = [{"mean_return": 1, "stderr": 0, "seconds": 8}, {"error": "it died"}]
    assert "| 1 ± 0, failed |" in table([(echo, runs)])
    assert table([(echo, runs)]).splitlines()[-1].split("|")[5].strip() == "0.50"
