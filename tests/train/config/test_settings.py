import pytest

from believer.errors import BelieverError
from believer.train.config import settings
from believer.train.config.schema import Config

FILE = '# réglages\nseed = 3\n\n[policy]\nrate = 0.001\n\n[env_args]\nname = "café"\n'


def resolve(task="sphinx", file=None, **chosen):
    return settings.resolve(task, settings.gather(file, chosen))


@pytest.mark.parametrize("saved", [FILE.encode(), FILE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_as_people_save_it_under_the_overrides(tmp_path, saved):
    file = tmp_path / "my settings.toml"
    file.write_bytes(saved)
    config = resolve(file=file, **{"seed": 4, "policy.clip": 0.1})
    assert (config.seed, config.policy.rate, config.policy.clip) == (4, 0.001, 0.1)
    assert config.env_args == {"name": "café"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(FILE.encode("utf-16"), "not UTF-8"), (b"seed = \n", "line 1"), (b"#" * 2**21, "too large")],
    ids=["utf-16", "syntax", "size"],
)
def test_an_unreadable_file(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(BelieverError, match=message):
        resolve(file=tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"policy.entrpy": 1}, "did you mean 'policy.entropy'"),
        ({"entropy": 1}, "did you mean 'policy.entropy'"),
        ({"polcy": {"clip": 1}}, "did you mean 'policy.clip'"),
        ({"policy.rate": -1}, "policy.rate = -1: Input should be greater than 0"),
        ({"minutes": float("nan")}, "minutes"),
        ({"preset": "slow"}, "'fast' or 'paper'"),
        ({"frames": None}, "needs a budget"),
    ],
)
def test_a_bad_setting_is_named(chosen, message):
    with pytest.raises(BelieverError, match=message):
        resolve(**chosen)


def test_a_budget_replaces_the_default_of_the_other_kind():
    assert (resolve(minutes=2).frames, resolve().minutes) == (None, None)
    assert (resolve("mine.py:make").minutes, resolve("mine.py:make", frames=9).minutes) == (5, None)
    assert resolve("believer/Cookie-v0").discount == resolve("cookie").discount == 0.97


def test_only_a_default_budget_finishes_early_unless_that_is_asked_for():
    given = [{}, {"frames": 9}, {"minutes": 9}, {"frames": 9, "finish_early": True}]
    assert [resolve(**each).finish_early for each in given] == [True, False, False, True]
    assert not resolve(preset="paper").finish_early


@pytest.mark.parametrize("task", ["sphinx", "tiger", "t-maze", "tracking", "cookie", "escape-room"])
def test_a_built_in_task_sets_only_sizes_discount_and_budget(task):
    general = settings.flatten(Config(task=task, frames=1).model_dump())
    own = settings.flatten(resolve(task).model_dump())
    sizes = {"code_size", "detail_size", "image_size", "layers", "memory", "context", "sequences"}
    budget = {"frames", "updates", "refit", "discount", "finish_early"}
    assert {key.split(".")[-1] for key in own if own[key] != general[key]} <= sizes | budget
