"""Reading Minari datasets."""

import copy
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from believer.envs import open_simulator
from believer.errors import BelieverError
from tests.envs.toys import Counter, Sampler

minari = pytest.importorskip("minari")
from believer.envs.datasets import read_episodes  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Copying(gymnasium.Wrapper):
    """The collector keeps the very arrays that it is given."""

    def reset(self, **options):
        return copy.deepcopy(self.env.reset(**options))

    def step(self, action):
        observation, reward, terminated, truncated, info = copy.deepcopy(self.env.step(action))
        return observation, reward, terminated, truncated, {"state": info.get("state", 0)}


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Records three episodes as `logged-v0`, and gives the steps of each."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def record(env, record_infos=True):
        episodes, collector = [], minari.DataCollector(Copying(env), record_infos=record_infos)
        env.action_space.seed(0)
        for seed in range(3):
            collector.reset(seed=seed)
            steps = []
            while not (steps and any(steps[-1][3:5])):
                action = env.action_space.sample()
                steps.append((action, *collector.step(action)))
            episodes.append(steps)
        collector.create_dataset("logged-v0")
        collector.close()
        return episodes

    return record


@pytest.mark.parametrize("task", ["believer/Sphinx-v0", "believer/Tracking-v0"])
def test_episodes_come_back_as_they_were_played(log, tmp_path, task):
    played = log(gymnasium.make(task))
    for name in ("logged-v0", str(tmp_path / "logged-v0"), str(tmp_path / "logged-v0/data")):
        episodes = read_episodes(name, open_simulator(task, 1), None)
        for episode, steps in zip(episodes, played, strict=True):
            actions, observations, rewards, terminations, _, infos = zip(*steps, strict=True)
            assert np.array_equal(episode.observation[0][1:], observations)
            assert np.array_equal(episode.state[0][1:], [info["state"] for info in infos])
            assert np.array_equal(episode.action, actions)
            assert np.array_equal(episode.reward, rewards)
            assert episode.terminated == terminations[-1]


def test_a_nested_state_in_the_infos(log):
    played = log(Counter())
    episode = next(read_episodes("logged-v0", open_simulator(Counter, 1), None))
    secret, clock, ones = episode.state
    assert clock.tolist() == list(range(len(played[0]) + 1))
    assert (secret == len(played[0])).all()
    assert ones.shape == (len(clock), 2)


def test_an_observation_key_stays_out_of_the_observation(log):
    def make():
        space = spaces.Dict(seen=spaces.Discrete(9), critic=spaces.Box(0, 1, (3,)))
        return gymnasium.wrappers.TimeLimit(Sampler(space), 4)

    played = log(make(), record_infos=False)
    simulator = open_simulator(make, 1, state="obs:critic")
    episode = next(read_episodes("logged-v0", simulator, "obs:critic"))
    assert [array.shape for array in episode.observation] == [(5,)]
    assert np.array_equal(episode.state[0][1:], [step[1]["critic"] for step in played[0]])


@pytest.mark.parametrize(
    ("name", "task", "infos", "message"),
    [
        ("absent-v0", "tiger", True, "no Minari dataset 'absent-v0'"),
        ("logged-v0", "tiger", False, "episode 0: .*record_infos=True"),
        ("logged-v0", "tracking", True, "its action is a Discrete"),
        ("logged-v0", "t-maze", True, "observation is .* 0 to 2, but .* 0 to 3"),
    ],
)
def test_mismatches_are_named(log, name, task, infos, message):
    log(gymnasium.make("believer/Tiger-v0"), infos)
    with pytest.raises(BelieverError, match=message):
        list(read_episodes(name, open_simulator(task, 1), None))


def test_a_damaged_dataset_is_reported(log, tmp_path):
    log(gymnasium.make("believer/Tiger-v0"))
    (tmp_path / "logged-v0/data/main_data.hdf5").write_bytes(b"junk")
    with pytest.raises(BelieverError, match="cannot be read"):
        list(read_episodes("logged-v0", open_simulator("tiger", 1), None))


def test_the_environment_that_a_dataset_names_is_never_imported(log, tmp_path, monkeypatch):
    log(gymnasium.make("believer/Tiger-v0"))
    (tmp_path / "named_by_data.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "logged-v0/data/metadata.json"
    metadata = json.loads(
        path.read_text().replace("believer.envs.tasks.gymnasium_envs", "named_by_data")
    )
    assert "named_by_data" in metadata["env_spec"]
    path.write_text(json.dumps(metadata))
    assert len(list(read_episodes("logged-v0", open_simulator("tiger", 1), None))) == 3
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(BelieverError, match="must record"):
        list(read_episodes("logged-v0", open_simulator("tiger", 1), None))
