from believer.deploy import load
from believer.spec import ModelSpec


def test_the_folders_in_an_older_model_are_not_shown():
    old = load("tiger").spec.model_dump() | {
        "task": "/home/me/work/env.py:make",
        "env_args": {"maps": ["C:\\Users\\me\\a.txt"], "unit": "m/s"},
        "config": {"task": "../../me/env.py:make", "init": "/home/me/run"},
    }
    spec = ModelSpec.model_validate(old)
    assert (spec.task, spec.env_args) == ("env.py:make", {"maps": ["a.txt"], "unit": "m/s"})
    assert spec.config == {"task": "env.py:make", "init": "run"}
