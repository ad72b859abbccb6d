"""Stepping other people's environments: in this process, in workers, and as native vectors."""

import os
import select
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from believer.envs import SimulatorError, open_simulator
from believer.envs.adapters.workers import WorkerLanes
from tests.envs.toys import Breaks, Counter, Sampler, check_counter, everything_in, rollout


@pytest.mark.parametrize("masked", [False, True])
def test_results_do_not_depend_on_the_number_of_workers(masked):
    results = []
    for workers in (0, 1, 3):
        with open_simulator(Counter, 5, env_args={"masked": masked}, workers=workers) as simulator:
            check_counter(simulator)
            results.append(everything_in(*rollout(simulator, 20, seed=7)))
    assert results[0] == results[1] == results[2]


def test_neighbouring_seeds_share_no_episodes():
    with open_simulator("CartPole-v1", 8) as simulator:
        starts = [simulator.reset(seed).observation[0] for seed in (0, 1)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 16


def test_workers_do_not_share_the_global_generator():
    class Careless(Sampler):
        def show(self):
            return np.random.random(1), {"state": 0}

    with open_simulator(lambda: Careless(spaces.Box(0, 1, (1,))), 2, workers=2) as simulator:
        assert len(np.unique(simulator.reset(0).observation[0])) == 2


def test_a_slow_environment_gets_workers():
    class Slow(Counter):
        def step(self, action):
            time.sleep(0.002)
            return super().step(action)

    with open_simulator(Slow, 3) as simulator:
        assert isinstance(simulator, WorkerLanes)


class OwnArray(Counter):
    """Gymnasium's vector classes cannot cope with one array shared between lanes."""

    def show(self, action):
        observation, info = super().show(action)
        return observation.copy(), info


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("place", ["info", "get_state()", "state"])
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_vector_environments_in_every_mode(mode, place, kind):
    # Python's own way to start a process takes seconds, so only one case has it.
    context = None if (mode, place) == (AutoresetMode.NEXT_STEP, "info") else "fork"
    vector = partial(AsyncVectorEnv, context=context) if kind == "async" else SyncVectorEnv

    def make():
        envs = vector([lambda: OwnArray(place, masked=True)] * 3, autoreset_mode=mode)
        return VectorWrapper(envs) if kind == "wrapped" else envs

    with open_simulator(make, 64) as simulator:
        assert simulator.lanes == 3
        check_counter(simulator)
        simulator.reset(0)
        assert simulator.exact_belief(2).states[0].tolist() == [1, 2, 3, 4]


def test_a_vector_environments_observation_key_can_be_the_state():
    def make(num_envs):
        space = spaces.Dict(seen=spaces.Discrete(3), critic=spaces.Tuple([spaces.Discrete(2)] * 2))
        return VectorWrapper(SyncVectorEnv([lambda: Sampler(space)] * num_envs))

    with open_simulator(make, 4, state="obs:critic") as simulator:
        frame = rollout(simulator, 2)[1][-1][1].frame
        shown = [env.shown[0] for env in simulator._env.unwrapped.envs]
    assert np.array_equal(frame.observation, [[one["seen"] for one in shown]])
    assert np.array_equal(np.transpose(frame.state), [one["critic"] for one in shown])


def test_a_state_without_a_lane_axis_is_refused():
    with pytest.raises(SimulatorError, match="first axis must be the lane"):
        open_simulator(lambda: gymnasium.make_vec("CartPole-v1", 8), 8)


def raises(_):
    raise RuntimeError("the arm fell off")


def replacing(index, value):
    return lambda result: result.__setitem__(index, value)


FAULTS = [
    (raises, r"stepping: RuntimeError: the arm fell off \(.*test_simulators.py, line"),
    (lambda _: sys.exit(3), "SystemExit: 3"),
    (replacing(0, np.array([np.nan, 0])), "observation holds NaN"),
    (replacing(0, np.array([1e300, 0])), "does not fit float32"),
    (replacing(0, 1.0), r"observation has shape \(\), where \(2,\) is expected"),
    (replacing(1, float("inf")), "reward is NaN or infinite"),
    (lambda result: result[4]["state"].update(secret=np.nan), "state.secret holds NaN"),
    (lambda result: result[4]["state"].update(secret=0.5), "0.5, which does not fit int64"),
    (lambda result: result[4].pop("state"), r'info\["state"\]\) is missing'),
    (lambda result: result[4].pop("action_mask"), "mask is missing"),
    (lambda result: result[4]["action_mask"].fill(0), "allows no action"),
    (lambda result: result[4]["state"].update(late=1), "state.late comes and goes"),
    (lambda result: result[4]["state"].pop("secret"), "state.secret .* is missing"),
]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_fault_stops_the_run_with_its_cause(fault, message, workers):
    with open_simulator(lambda: Breaks(Counter(masked=True), fault), 2, workers=workers) as opened:
        rollout(opened, 29)
        with pytest.raises(SimulatorError, match=message):
            rollout(opened, 1)


@pytest.mark.parametrize(("fault", "message"), [FAULTS[i] for i in (0, 2, 5, 8, 9, 10, 11, 12)])
def test_a_fault_in_one_lane_of_a_vector_environment(fault, message):
    def make():
        makers = [lambda: OwnArray(masked=True), lambda: Breaks(OwnArray(masked=True), fault)]
        return VectorWrapper(SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP))

    with open_simulator(make, 2) as simulator, pytest.raises(SimulatorError, match=message):
        rollout(simulator, 30)


def test_a_discrete_value_outside_its_space_is_refused():
    def make():
        return Breaks(Sampler(spaces.Discrete(3), None, spaces.Discrete(2)), replacing(0, 3))

    with open_simulator(make, 1) as simulator, pytest.raises(SimulatorError, match="outside"):
        rollout(simulator, 30)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(lambda _: os._exit(7), "exit code 7"), (lambda _: os.kill(os.getpid(), 9), "Killed")],
)
def test_a_dead_worker_is_reported(fault, cause):
    with (
        open_simulator(lambda: Breaks(Counter(), fault), 2, workers=2) as simulator,
        pytest.raises(SimulatorError, match=f"died \\({cause}"),
    ):
        rollout(simulator, 30)


PARENT = """
import os, signal, time
from believer.envs import open_simulator
from tests.envs.toys import Breaks, Counter, rollout

def hang(_):
    os.write(1, b"h")
    time.sleep(60)

simulator = open_simulator(lambda: Breaks(Counter(), hang), 2, workers=2)
rollout(simulator, 1)
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    rollout(simulator, 40)
"""


def test_workers_outlive_ctrl_c_but_not_their_parent():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT],
        stdout=subprocess.PIPE,
        bufsize=0,
        cwd=Path(__file__).parents[2],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.read(1) + parent.stdout.read(1) == b"hh"
        parent.kill()
        # The pipe closes only once every worker, each stuck in a step, has gone.
        assert select.select([parent.stdout], [], [], 30)[0]
        assert parent.stdout.read(1) == b""


def test_a_program_that_forgets_to_close_still_exits():
    code = "import believer.envs as e; s = e.open_simulator('CartPole-v1', 2, workers=2)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
