"""What a killed run leaves behind, and folders with awkward names."""

import os
import shutil

import pytest

from believer.deploy import load
from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.files import write_atomically
from believer.study import report
from believer.train import export, train
from tests.train.toys import Recall, quickly


def test_a_run_killed_as_it_made_its_folder_can_begin_again(tmp_path):
    for name in ("metrics.jsonl", ".lock", ".run.json.7.partial"):
        (tmp_path / name).touch()
    with pytest.raises(BelieverError, match="begin one, without --resume"):
        train(Recall, tmp_path, resume=True)
    assert quickly(Recall, tmp_path, frames=1000).finished
    assert not list(tmp_path.glob("*.partial"))


def test_a_run_killed_just_after_that_resumes(run, tmp_path):
    shutil.copy(run.path / "run.json", tmp_path)
    (tmp_path / ".play-000003.safetensors.7.partial").touch()
    assert train(Recall, tmp_path, resume=True, frames=1000, quiet=True).finished
    assert not list(tmp_path.glob("*.partial"))


def test_a_write_clears_an_abandoned_one_but_not_one_under_way(tmp_path):
    old, live = tmp_path / ".a[1].onnx.7.partial", tmp_path / ".a[1].onnx.8.partial"
    old.touch(), live.touch(), os.utime(old, (0, 0))
    write_atomically(tmp_path / "a[1].onnx", b"")
    assert list(tmp_path.glob("*.partial")) == [live]


def test_a_folder_whose_name_is_not_utf8_stays_out_of_the_model(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "mine.py").write_text(
        "from tests.train.toys import Recall\ndef make(level, lie): return Recall(lie)"
    )
    given = {"env_args": {"level": str(folder / "level.txt"), "lie": 3}}
    first = quickly(f"{folder}/mine.py:make", folder / os.fsdecode(b"\xff"), **given)
    later = quickly(f"{folder}/mine.py:make", folder / "later", init=first, frames=3000, **given)
    assert "\\xff" in report([first, later], folder / "page.html").read_text()
    model = export(later, folder / "model.onnx")
    assert tmp_path.name.encode() not in model.read_bytes()
    spec = load(model).spec
    assert (spec.task, spec.env_args) == ("mine.py:make", {"level": "level.txt", "lie": 3})
    assert evaluate(model, f"{folder}/mine.py:make", env_args={"level": ""}).mean_return > 0.9
