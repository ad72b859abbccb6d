"""The exact filters, the planner, and the beliefs that environments offer."""

import numpy as np
import pytest

from believer.envs import DiscreteBelief, GaussianBelief, SimulatorError, open_simulator
from believer.envs.beliefs import KalmanFilter, bayes_filter
from believer.envs.planning import Pomdp, action_values, ask_or_commit
from tests.envs.scripted import POLICIES, at_random
from tests.envs.toys import Counter

HEARING = np.array([[0.8, 0.2], [0.2, 0.8]])
DOORS = np.array([[-100, 10], [10, -100]])


def test_the_lectures_tiger_example():
    left, right = 0, 1
    beliefs = [np.array([0.5, 0.5])]
    for heard in (right, left, right, right, right):
        beliefs.append(bayes_filter(beliefs[-1], HEARING[:, heard]))
    assert [b[left] for b in beliefs] == pytest.approx([0.5, 0.2, 0.5, 0.2, 1 / 17, 1 / 65])
    assert [beliefs[i] @ DOORS[left] for i in (0, 4, 5)] == pytest.approx([-45, 3.5, 8.3], abs=0.05)


def test_bayes_filter_moves_the_state_before_it_observes():
    drift = np.array([[0.5, 0.5], [0.0, 1.0]])
    belief = bayes_filter(np.array([0.8, 0.2]), np.array([0.9, 0.1]), drift)
    assert belief == pytest.approx([0.36 / 0.42, 0.06 / 0.42])
    with pytest.raises(ValueError, match="impossible"):
        bayes_filter(np.array([0.0, 1.0]), np.array([1.0, 0.0]), drift)


def test_kalman_filter_on_worked_numbers():
    model = KalmanFilter(*(np.array([[value]]) for value in (2.0, 3.0, 1.0, 1.0, 5.0)))
    predicted = model.predict(GaussianBelief(np.ones(1), np.eye(1)), np.ones(1))
    assert (predicted.mean, predicted.covariance) == (5, 5)
    corrected = model.correct(predicted, np.array([9.0]))
    assert (corrected.mean, corrected.covariance) == (7, 2.5)


def test_value_iteration_finds_the_known_optima():
    tiger = ask_or_commit(HEARING, 1, DOORS)
    assert action_values(tiger, 50) == pytest.approx([3.46, -45, -45], abs=0.005)
    for cost, noise, best in ((0.05, 0.5, 0.709), (0.2, 0.25, 0.633), (0.9, 0, 1 / 3)):
        sphinx = ask_or_commit((1 - noise) * np.eye(3) + noise / 3, cost, np.eye(3))
        assert action_values(sphinx, 60).max() == pytest.approx(best, abs=0.0005)


def test_value_iteration_discounts_and_follows_transitions():
    swap = np.array([np.eye(2), np.eye(2)[::-1]])
    blind = Pomdp(np.array([1.0, 0]), swap, np.ones((2, 2, 1)), np.array([[0, 4.0], [0, 0]]))
    assert action_values(blind, 3, discount=0.5) == pytest.approx([1, 3])


def test_no_optimum_is_claimed_where_it_depends_on_the_start():
    assert open_simulator("sphinx", 1, env_args={"cost": 0, "noise": 0.9}).best_return() is None


def beliefs_met(name, lanes, steps, policy=None, every=1):
    simulator = open_simulator(name, lanes)
    policy = policy or POLICIES[name]()
    frame, first = simulator.reset(0), np.ones(lanes, bool)
    for time in range(steps):
        if time % every == 0:
            for lane in range(lanes):
                yield simulator.exact_belief(lane), frame.state[0][lane]
        step = simulator.step(policy(frame, first))
        frame, first = step.frame, step.first


@pytest.mark.parametrize("name", ["sphinx", "lying-sphinx", "noisy-tv-sphinx", "tiger", "t-maze"])
def test_discrete_beliefs_are_calibrated(name):
    claimed, true = [], []
    for belief, state in beliefs_met(name, 150, 40, every=3):
        is_state = [np.array_equal(candidate, state) for candidate in belief.states[0]]
        assert sum(is_state) == 1
        claimed += belief.probabilities.tolist()
        true += is_state
    claimed, true = np.array(claimed), np.array(true)
    assert claimed.max() > 0.85
    for low in (0, 0.25, 0.5, 0.75):
        band = (claimed >= low) & (claimed <= low + 0.25)
        # Wide, since one episode is counted several times.
        margin = 6 * np.sqrt((claimed * (1 - claimed))[band].sum())
        assert true[band].sum() == pytest.approx(claimed[band].sum(), abs=margin + 1e-9)


def test_tracking_belief_is_calibrated_however_often_it_is_asked_for():
    def met(lanes, every):
        policy = at_random(open_simulator("tracking", 1))
        return list(beliefs_met("tracking", lanes, 121, policy, every))

    errors = [
        np.linalg.solve(np.linalg.cholesky(belief.covariance), state - belief.mean)
        for belief, state in met(150, every=15)
    ]
    assert np.cov(np.transpose(errors)) == pytest.approx(np.eye(2), abs=0.15)
    assert met(1, every=1)[-1][0].mean == pytest.approx(met(1, every=60)[-1][0].mean)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_users_belief_arrives_as_state_fields(workers):
    with open_simulator(Counter, 3, workers=workers) as simulator:
        simulator.reset(0)
        step = simulator.step(np.zeros(3, int))
        for lane in range(3):
            belief = simulator.exact_belief(lane)
            secrets = list(range(2 - step.first[lane], 5))
            assert belief.states[0].tolist() == secrets
            assert belief.states[2].shape == (len(secrets), 2)
            assert belief.probabilities == pytest.approx(1 / len(secrets))


def test_a_malformed_belief_is_refused_and_a_missing_one_is_none():
    class Overconfident(Counter):
        def exact_belief(self):
            return DiscreteBelief(super().exact_belief().states, np.ones(4))

    with open_simulator(Overconfident, 1) as simulator:
        simulator.reset(0)
        with pytest.raises(SimulatorError, match="summing to 1"):
            simulator.exact_belief(0)
    for task in ("cookie", "CartPole-v1"):
        with open_simulator(task, 1) as simulator:
            simulator.reset(0)
            assert simulator.exact_belief(0) is None
