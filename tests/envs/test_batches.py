"""Batched simulators that are not Gymnasium's: in tensors, Stable-Baselines3's and EnvPool's."""

import gymnasium
import numpy as np
import pytest

from believer.envs import SimulatorError, open_simulator
from believer.envs.hooks import Call
from believer.errors import BelieverError
from tests.envs.toys import Counter, check_counter, rollout

torch = pytest.importorskip("torch")
from tests.envs.batches import LIMIT, Isaac, ManiSkill, ManiSkillVector, Mjlab, Rsl  # noqa: E402


def wrapped_isaac(num_envs):
    return gymnasium.wrappers.OrderEnforcing(Isaac(num_envs))


@pytest.mark.parametrize("task", [wrapped_isaac, Mjlab, Rsl, ManiSkill, ManiSkillVector])
def test_each_convention_gives_the_same_episodes(task):
    with open_simulator(task, 4) as simulator:
        assert (len(simulator.interface.observation), simulator.time_limit) == (1, LIMIT)
        frame, record = rollout(simulator, 12)
        assert simulator.take_infos()["log/height"] == [24, 12]
        assert simulator.call(Call("max_episode_length", [], {})) == [LIMIT]
    lengths, gives_last = np.array([2, LIMIT, LIMIT, LIMIT]), task in (ManiSkill, ManiSkillVector)
    for time, (action, step) in enumerate(record, 1):
        ended, sign = time % lengths == 0, frame.state[0][:, 0]
        assert (step.first == ended).all()
        assert (step.terminated == ended & (lengths == 2)).all()
        assert (step.truncated == ended & (lengths == LIMIT)).all()
        assert (step.reward == ended * (action[:, 0] * sign > 0)).all()
        assert (step.frame.observation[0][:, 1] == time % lengths).all()
        assert (step.frame.observation[0][:, 0] == ended * step.frame.state[0][:, 0]).all()
        if step.truncated.any():  # Never the next episode's first frame.
            assert (step.final.observation[0][:, 1] == LIMIT - (not gives_last)).all()
            assert (step.final.state[0][:, 0] == sign[1:]).all()
            assert not gives_last or (step.success == (step.reward > 0)).all()
        frame = step.frame


def test_frames_can_stay_tensors_and_lanes_can_be_cut():
    with open_simulator(Isaac, 3) as simulator:
        assert "left out: teacher" in " ".join(simulator.notes)
        assert simulator.use_tensors()
        start = simulator.reset(0)
        with torch.inference_mode():
            step = simulator.step(torch.zeros(3, 1), np.array([False, True, False]))
        simulator.reset(0)
    assert all(isinstance(tensor, torch.Tensor) for tensor in step.frame.arrays())
    assert step.truncated.tolist() == [False, True, False]
    assert not start.observation[0][:, 1].any()


def test_the_critics_group_never_reaches_an_agent_that_needs_no_state():
    with open_simulator(Isaac, 2, state="none", privileged=False) as simulator:
        assert [field.path for field in simulator.interface.observation] == [("policy",)]


@pytest.mark.parametrize(("buffer", "name"), [("sign", "observation.policy"), ("reward", "reward")])
def test_a_simulator_that_blows_up_is_named(buffer, name):
    class Blowing(Isaac):
        blown = False

        def groups(self):
            getattr(self, buffer)[1] += torch.nan if self.blown else 0
            return super().groups()

    with open_simulator(Blowing, 2) as simulator:
        simulator.reset(0)
        simulator.call(Call("blown", [True], {}, sets=True))
        with pytest.raises(SimulatorError, match=f"{name} .*NaN"):
            simulator.step(np.zeros((2, 1)))


class OwnArray(Counter):
    def show(self, action):
        observation, info = super().show(action)
        return observation.copy(), info


def test_a_gymnasium_vector_in_tensors_keeps_its_own_rules():
    class InTensors(gymnasium.vector.VectorWrapper):
        def reset(self, **options):
            shown, info = self.env.reset(**options)
            return torch.tensor(shown), info

        def step(self, actions):
            *arrays, info = self.env.step(actions.numpy())
            return *map(torch.tensor, arrays), info

    with open_simulator(lambda: InTensors(gymnasium.vector.SyncVectorEnv([OwnArray] * 3)), 3) as s:
        check_counter(s)


@pytest.mark.parametrize("place", ["info", "get_state()"])
def test_stable_baselines_vectors(place):
    vectors = pytest.importorskip("stable_baselines3.common.vec_env")

    def make():
        return vectors.VecCheckNan(vectors.DummyVecEnv([lambda: OwnArray(place, masked=True)] * 3))

    with open_simulator(make, 64) as simulator:
        assert simulator.call(Call("place", [], {})) == [place] * 3
        check_counter(simulator)
    with pytest.raises(BelieverError, match="running statistics"):
        open_simulator(lambda: vectors.VecNormalize(make()), 3)


@pytest.mark.filterwarnings("ignore:EnvPool seeds")
def test_envpool():
    envpool = pytest.importorskip("envpool")

    def make(num_envs):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, max_episode_steps=5)

    with open_simulator(make, 4, privileged=None) as simulator:
        steps = [step for _, step in rollout(simulator, 6)[1]]
    assert [step.truncated.all() for step in steps] == [False] * 4 + [True, False]
    assert (steps[5].first.all(), steps[5].counted.any()) == (True, False)


@pytest.mark.parametrize("for_rsl", [False, True])
def test_mjlab(for_rsl, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip("mjlab")
    from mjlab.rl import RslRlVecEnvWrapper

    from benchmarks.simulators.swing_up import make

    def task(num_envs):
        env = make(num_envs, seconds=0.2)
        return RslRlVecEnvWrapper(env) if for_rsl else env

    with open_simulator(task, 3) as simulator:
        assert [(f.path, f.shape) for f in simulator.interface.observation] == [(("actor",), (3,))]
        assert [(f.path, f.shape) for f in simulator.state] == [(("critic",), (5,))]
        steps = [step for _, step in rollout(simulator, 4)[1]]
        cut = simulator.step(np.zeros((3, 1)), np.array([False, True, False]))
    assert [step.truncated.all() for step in steps] == [False] * 3 + [True]
    assert np.array_equal(steps[3].final.state, steps[2].frame.state)
    assert cut.truncated.tolist() == [False, True, False]
