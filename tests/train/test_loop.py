"""Run folders, budgets, interruptions and head starts."""

import shutil
import signal
import subprocess
import sys

import pytest
import torch

from believer.deploy import load
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.train import Run, export, train
from believer.train.run import monitor
from believer.train.run.stopping import Interrupted
from tests.deploy.support import eventually
from tests.envs.test_datasets import log  # noqa: F401
from tests.envs.toys import Counter
from tests.train.toys import QUICK, Recall, quickly


def adam_steps(run, optimiser):
    return run.load("last").tensors[f"{optimiser}.adam.0.step"].item()


def test_the_run_folder_and_the_frame_budget(run):
    files = {file.name for file in run.path.iterdir()} - {".lock"}
    assert files == {"run.json", "metrics.jsonl", "tensorboard"} | {
        f"{name}.safetensors" for name in ("best", "last", "episodes", "held-out")
    }
    assert 16_000 - 64 < run.load("last").header.counters.frames <= 16_000
    assert Run.open(run.path).config == run.config


def test_an_earlier_run_is_never_overwritten(run):
    before = {file: file.read_bytes() for file in run.path.glob("*.*")}
    with pytest.raises(BelieverError, match="already exists"):
        quickly(Recall, run.path)
    with pytest.raises(BelieverError, match="began with seed = 0"):
        train(Recall, run.path, resume=True, seed=1)
    train(Recall, run.path, resume=True)  # It is finished, so there is nothing to do.
    assert {file: file.read_bytes() for file in run.path.glob("*.*")} == before


def test_a_budget_in_minutes_fits_the_schedules_to_itself(tmp_path):
    run = quickly(Recall, tmp_path, frames=None, minutes=0.1)
    rates = [row["rate"] for row in run.metrics() if "rate" in row]
    assert run.load("last").header.counters.phase == "done"
    assert rates[0] == run.config.policy.rate
    assert rates[-1] < 0.3 * rates[0]


@pytest.mark.parametrize("phase", ["collect", "representation", "belief", "policy"])
def test_a_signal_in_any_phase_loses_nothing(phase, run, tmp_path, monkeypatch):
    report, seen = monitor.Monitor.report, []

    def interrupt(self, run, counters, progress, metrics):
        report(self, run, counters, progress, metrics)
        if counters.phase == phase and progress > 0.3:
            seen.append(counters.frames)
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(monitor.Monitor, "report", interrupt)
        with pytest.raises(Interrupted, match="--resume"):
            quickly(Recall, tmp_path)
    rows = len(Run.open(tmp_path).metrics())
    resumed = train(Recall, tmp_path, resume=True, quiet=True)

    after = resumed.metrics()[rows]
    assert after["phase"] == phase
    assert seen[0] <= after["frames"] <= seen[0] + 512
    for optimiser in ("representation", "belief", "policy"):
        assert adam_steps(resumed, optimiser) == pytest.approx(adam_steps(run, optimiser), abs=1)
    assert resumed.load("best").header.scores.training.mean_return > 0.9
    assert not resumed.pieces("play")


def test_a_killed_run_goes_on_from_its_last_checkpoint(tmp_path):
    script = (
        "from believer.train import loop; loop.CHECKPOINT_SECONDS = 0.1\n"
        "from tests.train.toys import Recall, quickly\n"
        f"quickly(Recall, {str(tmp_path)!r}, frames=10**7)"
    )

    def saved_frames():
        there = (tmp_path / "last.safetensors").exists()
        return Run.open(tmp_path).load("last").header.counters.frames if there else 0

    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            eventually(lambda: saved_frames() > 5000, seconds=120)
            with pytest.raises(BelieverError, match="another process is training"):
                train(Recall, tmp_path, resume=True, quiet=True)
        finally:
            process.kill()
    frames, steps = saved_frames(), adam_steps(Run.open(tmp_path), "policy")
    resumed = train(Recall, tmp_path, resume=True, quiet=True, frames=int(frames / 0.92) + 1024)
    # The held-out episodes take 8% of the frames, which leaves two rollouts.
    assert steps + 4 <= adam_steps(resumed, "policy") <= steps + 8
    logged = [row["frames"] for row in resumed.metrics()]
    assert logged == sorted(logged)


@pytest.mark.parametrize("fault", ["raises", "NaN"])
def test_a_failing_simulator_leaves_a_usable_checkpoint(fault, tmp_path):
    class Failing(Recall):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation, reward, *rest = super().step(action)
            if self.steps > 400 and fault == "raises":
                raise RuntimeError("it raises")
            return observation, float("nan") if self.steps > 400 else reward, *rest

    with pytest.raises(SimulatorError, match=fault):
        quickly(Failing, tmp_path / "run")
    assert Run.open(tmp_path / "run").load("best").header.scores.training.mean_return > 0.9


def test_init_starts_from_an_earlier_runs_weights(run, tmp_path):
    later = train(
        Recall, tmp_path / "later", init=run, frames=3000, lanes=32, workers=0, quiet=True
    )
    assert next(row["return"] for row in later.metrics() if "return" in row) > 0.9
    with pytest.raises(BelieverError, match="`observation` differs"):
        train(Counter, tmp_path / "other", init=run, quiet=True)
    assert not (tmp_path / "other").exists()


def test_init_keeps_all_that_shaped_the_weights(tmp_path):
    unusual = {"leak": 0.3, "discount": 0.9, "optimiser": "adam", "representation": {"kl": 50.0}}
    first = quickly(Recall, tmp_path / "first", frames=40_000, **unusual)
    later = train(Recall, tmp_path / "later", init=first, frames=2000, workers=0, quiet=True)
    assert (later.config.leak, later.config.discount, later.config.optimiser) == (0.3, 0.9, "adam")
    repairs = first.load("best").header.repairs
    assert later.load("last").header.repairs.representation == repairs.representation > 0


def test_a_finished_run_can_be_given_more_frames(run, tmp_path):
    longer = train(
        Recall, shutil.copytree(run, tmp_path / "run"), resume=True, frames=17_024, quiet=True
    )
    assert 17_024 - 64 < longer.load("last").header.counters.frames <= 17_024


class Locked(Recall):
    """Shows its cue only when unlocked, as it was for the logged episodes."""

    def __init__(self, unlocked=False):
        super().__init__()
        self.unlocked, self.episodes = unlocked, 0

    def reset(self, **options):
        super().reset(**options)
        self.cue = self.episodes % 3 if self.unlocked else self.cue
        self.episodes += 1
        return (self.cue if self.unlocked else 3), self.info()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_logged_episodes_teach_what_random_play_never_shows(log, tmp_path):  # noqa: F811
    log(Locked(unlocked=True))

    def error_with_a_cue(name, **options):
        run = quickly(Locked, tmp_path / name, frames=6000, collect={"full_budget": 1}, **options)
        model, cues = run.load("last").build(run.config), torch.arange(3)
        agent, memory = model.agent, torch.zeros(3, model.agent.memory_size)
        context, _ = agent.remember([cues], cues, cues >= 0, memory)
        code = model.representation.code([torch.stack([cues, 0 * cues], 1)])
        return (
            (agent.believe(context, memory).mean() - code).square().mean() / code.var(0).mean()
        ).item()

    assert error_with_a_cue("logged", data="logged-v0") < 0.15
    assert error_with_a_cue("random") > 0.4


ENCODERS = """
import torch

def embed(space):
    return torch.nn.Sequential(torch.nn.Embedding(space.n, 8), torch.nn.Dropout(0.5))

class Branches(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return observation[:, None] * (2.0 if observation.sum() > 3 else 1.0)

def flat(space):
    return torch.nn.Identity()
"""


@pytest.mark.slow
def test_the_users_own_encoder(tmp_path):
    (tmp_path / "mine.py").write_text(ENCODERS)
    run = quickly(Recall, tmp_path / "run", encoder=f"{tmp_path}/mine.py:embed")
    model = export(run, tmp_path / "model.onnx")
    assert evaluate(model, Recall).mean_return > 0.97
    assert load(model).spec.config["encoder"] == "mine.py:embed"


@pytest.mark.parametrize(
    ("name", "message"),
    [("Branches", "cannot be exported"), ("flat", r"not \[2, size\]"), ("absent", "defines no")],
)
def test_an_unusable_encoder_is_refused_before_training(tmp_path, name, message):
    (tmp_path / "mine.py").write_text(ENCODERS)
    with pytest.raises(BelieverError, match=message):
        train(Recall, tmp_path / "run", overrides=QUICK, encoder=f"{tmp_path}/mine.py:{name}")
    assert not (tmp_path / "run").exists()
