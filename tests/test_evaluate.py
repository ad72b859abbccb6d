"""`believer evaluate`, on small models with random weights."""

import json
import subprocess
import sys

import gymnasium
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence
from typer.testing import CliRunner

from believer.cli import app
from believer.deploy import load
from believer.envs import open_simulator
from believer.errors import BelieverError
from believer.evaluate import evaluate, record
from tests.deploy.models import build
from tests.envs.toys import Counter, Sampler
from tests.train.toys import Recall, quickly


@pytest.fixture
def model(tmp_path):
    """Writes a model that fits a task, with `metadata` as what it records."""

    def write(fits, state=None, **metadata):
        with open_simulator(fits, 1, state=state, privileged=False) as simulator:
            shown = simulator.interface
        metadata = {"task": fits if isinstance(fits, str) else "own.py:make"} | metadata
        path = tmp_path / "model.onnx"
        path.write_bytes(build(shown.observation, shown.action, masked=shown.masked, **metadata))
        return path

    return write


def test_the_score_is_that_of_a_plain_loop(model):
    path, env, returns = model("tiger"), gymnasium.make("believer/Tiger-v0"), []
    with load(path) as agent, agent.session(seed=1) as session:
        for episode in range(1500):
            observation, _ = env.reset(seed=episode)
            session.reset()
            returns.append(0.0)
            ended = False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(session.act(observation))
                returns[-1] += reward
                ended = terminated or truncated
    result = evaluate(path, episodes=1500)
    assert result.mean_return == pytest.approx(sum(returns) / 1500, abs=4 * result.stderr)
    assert result.stderr == pytest.approx(55 / 1500**0.5, rel=0.05)
    assert (result.episodes, result.success_rate, result.episodes_cut) == (1500, None, 0)
    assert result == evaluate(path, episodes=1500) != evaluate(path, episodes=1500, seed=1)


def test_recorded_arguments_apply_only_to_the_recorded_task(model):
    path = model("sphinx", env_args={"cost": 0.3})
    cases = [
        ((), {}, 0.7),
        (("believer/Sphinx-v0",), {}, 0.7),
        ((), {"cost": 0.1}, 0.9),
        (("noisy-tv-sphinx",), {}, 0.8),
    ]
    for task, env_args, best in cases:
        result = evaluate(path, *task, env_args=env_args, episodes=1)
        assert result.best_return == pytest.approx(best)


def test_masks_and_success_reach_the_result(model):
    def masked():
        return Counter(masked=True)  # It raises on a forbidden action.

    result = evaluate(model(masked), masked, episodes=800)
    assert result.success_rate == pytest.approx(0.5, abs=0.06)
    assert result.mean_length == pytest.approx(2.5, abs=0.15)
    with pytest.raises(BelieverError, match="only the model has action masks"):
        evaluate(model(masked), Counter)


def test_a_privileged_key_is_not_needed_and_not_sent(model):
    seen = spaces.Tuple([spaces.Discrete(3), spaces.Dict(a=spaces.MultiBinary(2))])

    def having(**more):
        return lambda: Sampler(spaces.Dict(seen=seen, **more))

    trained_on = having(critic=spaces.Box(0, 1, (2,)))
    path = model(trained_on, "obs:critic", config={"state": "obs:critic"})
    for task in (trained_on, having()):
        result = evaluate(path, task, episodes=3, max_steps=7)
        assert (result.mean_return, result.episodes_cut) == (7, 3)
    with pytest.raises(BelieverError, match=r"no input for observation\.critical"):
        evaluate(path, having(critical=spaces.Discrete(2)))


@pytest.mark.parametrize(
    ("fits", "task", "message"),
    [
        ("sphinx", "cookie", r"observation is a Box of shape \(8, 8, 3\).*\(9, 9, 3\)"),
        ("tiger", "t-maze", "from 0 to 2, but .* from 0 to 3"),
        ("tiger", "tracking", "action is a Discrete"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(model, fits, task, message):
    with pytest.raises(BelieverError, match=f"does not fit the model: .*{message}"):
        evaluate(model(fits), task)


def test_a_model_cannot_cause_an_import(model, tmp_path, monkeypatch):
    planted = tmp_path / "planted.py"
    planted.write_text(
        "import gymnasium, pathlib\n"
        "pathlib.Path(__file__).with_suffix('.ran').touch()\n"
        "def make(): return gymnasium.make('believer/Tiger-v0')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for recorded in (
        {"task": "planted:CartPole-v1"},
        {"task": "planted:tiger"},
        {"task": "CartPole-v1", "env_args": {"id": "planted:make"}},
        {"task": "CartPole-v1", "env_args": {"wrappers": [1, {"entry_point": "planted:make"}]}},
        {"task": f"{planted}:make"},
    ):
        path = model("tiger", **recorded)
        with pytest.raises(BelieverError, match="if you trust"):
            evaluate(path)
        with pytest.raises(BelieverError, match="if you trust"):
            record(path, tmp_path / "episode.gif")
    assert not planted.with_suffix(".ran").exists()
    assert evaluate(path, f"{planted}:make", episodes=2).episodes == 2
    assert planted.with_suffix(".ran").exists()
    assert evaluate(model("CartPole-v1"), episodes=2).mean_return > 5


def test_the_command_prints_for_people_and_records(model, tmp_path):
    gif = tmp_path / "episode.gif"
    arguments = [model("tracking"), "--episodes", 5, "--max-steps", 20, "--record", gif]
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)])
    assert "±" in result.stdout
    assert "best possible -2.832" in result.stdout
    assert "5 episodes had not ended after 20 steps" in result.stdout
    with Image.open(gif) as recording:
        pauses = [frame.info["duration"] for frame in ImageSequence.Iterator(recording)]
    # Equal frames are merged, and a GIF rounds each pause to 10 ms.
    assert sum(pauses) == pytest.approx(100 * 125 + 1000, abs=500)
    assert len(pauses) > 20


def test_recording_needs_a_gif_and_a_renderer(model, tmp_path):
    with pytest.raises(BelieverError, match=r"must end in \.gif"):
        record(model("tiger"), tmp_path / "episode.mp4")
    with pytest.raises(BelieverError, match="rgb_array"):
        record(model(Counter), tmp_path / "episode.gif", Counter)


def test_a_server_scores_as_its_file_does_and_neither_needs_torch(model):
    path = model("escape-room")
    without_torch = "import sys; sys.modules['torch'] = None; import believer.cli as c; c.main()"
    command = [sys.executable, "-c", without_torch]
    serving = [*command, "serve", path, "--address", "127.0.0.1:0", "--device", "cpu"]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            target = f"grpc://{server.stdout.readline().split()[-1]}"
            asking = [*command, "evaluate", target, "--episodes", "256", "--max-steps", "5"]
            served = json.loads(subprocess.check_output([*asking, "--json"]))
        finally:
            server.kill()
    local = evaluate(path, episodes=256, max_steps=5)
    for key in ("mean_return", "stderr", "episodes", "mean_length", "success_rate"):
        assert served[key] == pytest.approx(getattr(local, key), abs=1e-5)


def test_a_function_is_a_baseline_on_the_same_episodes():
    def open_left(observation):
        return 1

    def listen_once(observation, first):
        return 0 if first else 3 - observation

    left, again, once = evaluate([open_left, open_left, listen_once], "tiger", episodes=400)
    assert (left.difference, again.difference, again.difference_stderr) == (None, 0, 0)
    assert once.target == "listen_once"
    assert once.mean_return == pytest.approx(0.8 * 10 - 0.2 * 100 - 1, abs=3 * once.stderr)
    assert once.difference == pytest.approx(once.mean_return - left.mean_return)
    with pytest.raises(BelieverError, match="a function and the task"):
        evaluate(open_left)


def test_pairing_takes_the_luck_of_the_episodes_out_of_a_difference():
    _, again = evaluate(["tracking", "tracking"], episodes=300, most_likely=True)
    assert again.difference_stderr == 0 < again.stderr
    assert evaluate("tracking", episodes=300, most_likely=True).mean_return > -3.3


def test_the_command_compares_a_run_folder_with_a_model(tmp_path):
    run = quickly("tiger", tmp_path, frames=3000)
    words = ["evaluate", "tiger", str(run.path), "--episodes", "300", "--most-likely", "--json"]
    shipped, trained = json.loads(CliRunner().invoke(app, words).stdout)
    assert (shipped["target"], trained["target"]) == ("tiger", str(run.path))
    assert trained["difference"] < -2 * trained["difference_stderr"]


def test_the_numbers_in_info_are_averaged():
    class Thrifty(Recall):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | {"fuel": self.time, "name": "text"}

    assert evaluate(lambda _: 0, Thrifty, episodes=3).info["fuel"] == 2.5
