"""The docs' links lead somewhere, their settings exist, and their examples run."""

import re
from pathlib import Path

import pytest

from believer.cli.options import parse_pairs
from believer.study.plan import read_jobs
from believer.train import settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", ["method.md", "comparing.md"])
def test_the_switches_are_real_and_change_something(page):
    switches = re.findall(r"`([a-z_.]+=[^` ]+)`", (ROOT / "docs" / page).read_text())
    assert switches
    for switch in switches:
        assert settings.resolve("mine", parse_pairs([switch])) != settings.resolve("mine", {})


def test_the_example_files(tmp_path):
    (tmp_path / "plan.toml").write_text(block("comparing.md", "toml"))
    assert len(read_jobs(tmp_path / "plan.toml")) == 3 * 3 + 5 * 2
    (tmp_path / "config.toml").write_text(block("training.md", "toml"))
    assert settings.resolve("mine", settings.gather(tmp_path / "config.toml")).lanes == 32


def test_a_model_runs_on_onnxruntime_alone(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(block("model-file.md", "python"), {})
