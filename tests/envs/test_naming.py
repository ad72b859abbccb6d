"""Each form of TASK."""

import sys

import gymnasium
import numpy as np
import pytest

from believer.envs import open_simulator
from believer.envs.adapters.vector import VectorLanes
from believer.errors import BelieverError
from tests.envs.toys import Counter, check_counter, rollout

FILE = """
from __future__ import annotations
from dataclasses import dataclass
from beside_it import Counter

@dataclass
class Settings:
    masked: bool

def make(masked=False):
    return Counter(masked=Settings(masked).masked)
"""


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_with_a_neighbour_and_arguments(tmp_path):
    (tmp_path / "random.py").write_text(FILE)
    (tmp_path / "beside_it.py").write_text("from tests.envs.toys import Counter")
    with open_simulator(f"{tmp_path}/random.py:make", 2, env_args={"masked": True}) as simulator:
        assert simulator.interface.masked
        check_counter(simulator)
    with pytest.raises(BelieverError, match=r"'maek' \(did you mean 'make'\?\)"):
        open_simulator(f"{tmp_path}/random.py:maek", 1)
    with pytest.raises(BelieverError, match="unexpected keyword argument 'size'"):
        open_simulator(f"{tmp_path}/random.py:make", 1, env_args={"size": 3})


SCRIPT = """
import argparse, statistics
from tests.envs.toys import Counter

parser = argparse.ArgumentParser()
parser.add_argument("--size", default=3)
options = parser.parse_args()

def make():
    import neighbour
    env = Counter()
    env.found = statistics.OWNER, neighbour.OWNER, options.size
    return env
"""


def test_a_file_imports_as_a_script_would(tmp_path, monkeypatch):
    import statistics

    monkeypatch.setattr(sys, "argv", ["believer", "train", "--out", "run"])
    for owner in ("one", "two"):
        (folder := tmp_path / owner).mkdir()
        (folder / "env.py").write_text(SCRIPT)
        for name in ("statistics", "neighbour"):
            (folder / f"{name}.py").write_text(f"OWNER = {owner!r}")
        with open_simulator(f"{folder}/env.py:make", 2) as simulator:
            assert simulator._envs[1].found == (owner, owner, 3)
    assert (sys.modules["statistics"], sys.argv[1]) == (statistics, "train")
    assert sys.path[0] != str(folder)
    del sys.modules["neighbour"]


def test_a_module_in_the_working_folder_registers_an_id(tmp_path, monkeypatch):
    (tmp_path / "registering.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Counting-v0', 'tests.envs.toys:Counter', max_episode_steps=7)\n"
        "gymnasium.register('Batched-v0',"
        " vector_entry_point='believer.envs.tasks.gymnasium_envs:TaskVectorEnv',"
        " kwargs={'task': 'tiger'})"
    )
    monkeypatch.chdir(tmp_path)
    with open_simulator("registering:Counting-v0", 2) as simulator:
        assert simulator.time_limit == 7
        check_counter(simulator)
    with open_simulator("registering:Batched-v0", 5) as simulator:
        assert isinstance(simulator, VectorLanes)
        assert simulator.lanes == 5
    del gymnasium.registry["Counting-v0"], gymnasium.registry["Batched-v0"]


def test_a_broken_file_is_reported_with_its_line(tmp_path):
    (tmp_path / "broken.py").write_text("x = 1\n1 / 0\n")
    with pytest.raises(BelieverError, match=r"ZeroDivisionError.*broken.py, line 2"):
        open_simulator(f"{tmp_path}/broken.py:make", 1)


shared = Counter()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("sphynx", "did you mean 'sphinx'"),
        ("CartPole-v9", "did you mean 'CartPole-v"),
        ("popgym-Absent-v0", "popgym:popgym-Absent-v0"),
        ("no_such_module:Env-v0", "No module named 'no_such_module'"),
        ("absent.py:make", "no such file"),
        ("env.py", "env.py:make"),
        (shared, "pass a function that makes one, as in `lambda: Counter"),
        (lambda: 3, "must return a gymnasium.Env"),
        (lambda: shared, "a new environment each time"),
    ],
)
def test_mistakes_are_named(task, message):
    with pytest.raises(BelieverError, match=message):
        open_simulator(task, 2, workers=0)


@pytest.mark.parametrize(
    "name",
    [
        "RepeatPreviousEasy",
        "CountRecallEasy",
        "NoisyPositionOnlyCartPoleMedium",
        "PositionOnlyPendulumEasy",
        "MineSweeperEasy",
    ],
)
def test_popgym_state_is_what_get_state_gives(name):
    pytest.importorskip("popgym")
    with open_simulator(f"popgym:popgym-{name}-v0", 2, workers=0) as simulator:
        _, record = rollout(simulator, 210)
        assert any(step.first.any() for _, step in record)
        state = simulator._envs[1].unwrapped.get_state()
        for field, array in zip(simulator.state, record[-1][1].frame.state, strict=True):
            assert np.array_equal(array[1], field.pick(state))


@pytest.mark.parametrize("name", ["MemoryS7", "Unlock", "Dynamic-Obstacles-5x5"])
def test_minigrid_state_is_the_full_grid(name):
    from minigrid.wrappers import FullyObsWrapper

    with open_simulator(f"minigrid:MiniGrid-{name}-v0", 2, workers=0) as simulator:
        assert [field.path for field in simulator.interface.observation] == [
            ("direction",),
            ("image",),
        ]
        assert "mission" in " ".join(simulator.notes)
        simulator.reset(0)
        env, rng = simulator._envs[0], np.random.default_rng(0)
        for _ in range(300):
            for cell in env.unwrapped.grid.grid:
                if cell and cell.type == "door":
                    cell.is_open = not cell.is_open
            frame = simulator.step(rng.integers(env.action_space.n, size=2)).frame
            assert (frame.state[0][0] == FullyObsWrapper(env).observation({})["image"]).all()
            assert (frame.observation[1][0] == env.unwrapped.gen_obs()["image"]).all()
