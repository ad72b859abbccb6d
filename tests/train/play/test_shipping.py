"""Which of the user's files go to a cluster's nodes."""

import functools
import importlib
from pathlib import Path

import gymnasium
import pytest

from believer.errors import BelieverError
from believer.train.play import shipping
from believer.train.play.shipping import on_node, own_modules, unzip, zip_sources

FILES = "sims/plant.py sims/parts/__init__.py sims/parts/pump.py sims/secret.txt town.py map.csv"


@pytest.fixture
def sent(tmp_path, monkeypatch):
    for name in FILES.split():
        (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("def make(): ...")
    monkeypatch.chdir(tmp_path / "project")

    def names(*code, **env_args):
        unzip(zip_sources(code, env_args), node := tmp_path / "node")
        return {str(file.relative_to(node)) for file in node.rglob("*") if file.is_file()}

    return names


def test_a_file_goes_with_the_code_beside_it_and_the_files_that_arguments_name(sent):
    arguments = {"map": "map.csv", "word": "sims", "long": "x" * 5000, "own": "/etc/hosts", "n": 1}
    expected = {"sims/plant.py", "sims/parts/__init__.py", "sims/parts/pump.py", "map.csv"}
    assert sent("sims/plant.py:make", **arguments) == expected


@pytest.mark.parametrize("form", ["{}/sims/plant.py:make", "../project/sims/plant.py:make"])
def test_a_file_from_elsewhere_has_another_name_on_a_node(form, sent):
    file = Path(on_node(task := form.format(Path.cwd())).removesuffix(":make"))
    assert {str(file), str(file.parent / "parts/pump.py")} < sent(task)


def test_a_module_goes_unless_it_is_installed(sent, monkeypatch):
    assert not sent("tiger", "CartPole-v1", "minigrid:MiniGrid-Empty-5x5-v0", gymnasium.make)
    monkeypatch.syspath_prepend(Path.cwd())
    town = importlib.import_module("town")
    assert on_node(town.make) == "town:make"
    assert on_node(nameless := functools.partial(town.make)) is nameless
    assert own_modules(nameless) == [town]
    assert sent(nameless) == {"town.py"}
    assert "sims/parts/pump.py" in sent("sims.plant:make")


def test_too_much_is_refused(sent, monkeypatch):
    monkeypatch.setattr(shipping, "MAX_BYTES", 1 << 20)
    Path("map.csv").write_bytes(bytes(2 << 20))
    with pytest.raises(BelieverError, match=r"over 1 MB.*map\.csv"):
        sent("town.py:make", map="map.csv")
