"""Dict and Tuple actions, from training to each client."""

import json
import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from believer.deploy import connect, load
from believer.deploy.errors import InvalidRequest
from believer.envs import open_simulator
from believer.evaluate import evaluate
from believer.train import export
from benchmarks.serving.processes import Believer
from tests.deploy.support import ROOT, require
from tests.envs.toys import Sampler, rollout
from tests.train.toys import quickly

MASK = {"gear": np.int8([1, 0, 1]), "hands": (None, np.int8([1, 1]))}


class Drive(gymnasium.Env):
    """Shows a side once. Two steps later, it pays 1 for each part of the action that picks it."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        hands=spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(2)]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.integers(2)), 0
        return self.side, self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action["gear"] != 0, "an illegal move"
        self.time += 1
        picks = np.array([action["gear"], *action["hands"][0], action["hands"][1]]) > 0
        ended = self.time == 2
        return 2, ended * (picks == self.side).sum(), ended, False, self.info()

    def info(self):
        return {"state": np.array([self.side, self.time]), "action_mask": MASK}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    return export(quickly(Drive, folder / "run", frames=10_000), folder / "model.onnx")


def test_each_part_is_learned_and_served_in_the_environments_form(model):
    with Believer(str(model)) as server, connect(server.address) as agent:
        assert evaluate(agent, Drive, episodes=100).mean_return > 2.8  # With a part lost, 2.5.
        env = Drive()
        with agent.session(most_likely=True) as session:
            seen, _ = env.reset(seed=0)
            for _ in range(2):
                seen, reward, *_ = env.step(session.act(seen, mask=MASK))
        assert reward == 3


def test_what_was_executed_reaches_the_memory_and_is_checked(model):
    def belief_after(executed):
        with agent.session(seed=0, belief=True) as session:
            chosen = session.act(0, mask=MASK)
            session.act(2, mask=MASK, executed=executed(chosen))
            return session.belief.mean.tolist()

    with load(model) as agent:
        assert belief_after(lambda _: None) == belief_after(lambda chosen: chosen)
        assert belief_after(lambda _: None) != belief_after(lambda c: c | {"gear": -c["gear"]})
        for change, message in [
            ({"gear": 2}, r"executed\['gear'\] holds 2, outside"),
            ({"gear": 0.5}, "holds 0.5"),
            ({"hands": ([1, 1], 0)}, r"\['hands'\]\[0\] must be numbers of shape \(1,\)"),
            ({"hands": ([1],)}, r"\['hands'\]\[1\] is missing"),
        ]:
            with pytest.raises(InvalidRequest, match=message):
                belief_after(lambda chosen, change=change: chosen | change)


def test_a_vector_environment_gets_batched_parts():
    class Shown(Drive):
        def info(self):
            return super().info() | {"action_mask": np.int8([1, 0, 1, 0, 1])}

    with open_simulator(lambda: VectorWrapper(SyncVectorEnv([Shown] * 2)), 2) as simulator:
        assert all((actions[:, 2] == 1).all() for actions, _ in rollout(simulator, 2)[1])


def test_the_node_client_names_the_parts(tmp_path):
    require("node")
    require("`npm ci` in examples/node", found=(ROOT / "examples/node/node_modules").is_dir())
    space = spaces.Dict(a=spaces.Discrete(3, start=4), b=spaces.Tuple([spaces.MultiBinary(2)]))
    run = quickly(lambda: Sampler(spaces.Discrete(2), space), tmp_path / "run", frames=200, lanes=4)
    with Believer(str(model := export(run, tmp_path / "m.onnx"))) as server:
        command = ["node", ROOT / "examples/node/client.js", server.address, "5"]
        printed = subprocess.check_output(command, input="1\n", text=True, timeout=60)
    with load(model) as agent, agent.session(5) as session:
        action = session.act(1)
    assert json.loads(printed) == {"a": action["a"], "b.0": action["b"][0].tolist()}
