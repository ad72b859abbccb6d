"""The report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError
from believer.study import report
from tests.deploy.support import require
from tests.train.toys import Cart, Recall, quickly

HOSTILE = "_<img src=x onerror=alert(1)> $\\frac$ é"


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def open_report(*runs):
        file = report(runs, tmp_path / "report.html")
        assert file.stat().st_size < 5e6
        page.goto(file.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_report
    page.close()
    assert not problems


def test_stepping_through_an_episode_and_comparing_runs(show, tmp_path):
    good = quickly("t-maze", tmp_path / HOSTILE, env_args={"length": 2}, frames=24_000)
    blind = quickly("t-maze", tmp_path / "blind", method="memoryless")
    page = show(good, blind)
    assert page.locator("td a").all_text_contents() == [HOSTILE, "blind"]
    assert str(tmp_path) not in page.content()
    expect(page.locator("#run-1 .verdict")).to_contain_text("Verdict: reached")
    expect(page.locator("#run-2 .verdict")).to_contain_text("the policy phase fell short")

    stepper, played = page.locator("#run-1 .stepper"), good.held_out().experience
    for step in range(3):
        expect(stepper.locator("output")).to_have_text(f"step {step + 1} of 3")
        expect(stepper.locator(".observation pre")).to_have_text(
            f"{played.observation[0][step, 0]}"
        )
        expect(stepper.locator(".action")).to_have_text(f"{played.action[step, 0]}")
        radii = stepper.locator(".sample").evaluate_all("all => all.map(c => c.r.baseVal.value)")
        assert sum(radius**2 for radius in radii) == pytest.approx(100, abs=1)  # Probability 1.
        stepper.get_by_text("Next").click()
    expect(stepper.locator(".reward")).to_have_text("1")


@pytest.mark.filterwarnings("error:Glyph")
def test_hidden_quantities_are_ranked_and_tasks_and_names_stay_apart(show, tmp_path):
    cart = quickly(Cart, tmp_path / "台車の実験")
    weak = quickly(Cart, tmp_path / "weak", env_args={"gain": 0.5}, frames=2000)
    twin = shutil.copytree(cart, tmp_path / "twin")
    page = show(cart, weak, twin)  # A glyph that a chart's font lacks would be a warning.
    assert page.locator(".curves h3").all_text_contents() == ["<Cart>", "<Cart> gain=0.5"]
    legends = [legend.split() for legend in page.locator(".curves .legend").all_text_contents()]
    assert legends == [["台車の実験", "twin"], ["weak"]]
    expect(page.locator(".curves img")).to_have_count(2)
    captions = [text.split() for text in page.locator("#run-1 figcaption").all_text_contents()]
    assert {name for name, _ in captions} == {"load", "motion.速度"}  # The position is shown.
    shares = [int(share.rstrip("%")) for _, share in captions]
    assert 100 >= shares[0] >= shares[1] > 20
    expect(page.locator("#run-1 figure img")).to_have_count(2)


@pytest.mark.parametrize("task", ["sphinx", "escape-room"])
def test_grids_and_images_are_drawn(show, tmp_path, task):
    page = show(quickly(task, tmp_path / "run", frames=500, lanes=4, threads=1))
    expect(page.locator(".observation img")).to_be_visible()


def test_a_popgym_run(show, tmp_path):
    page = show(quickly("popgym:popgym-CountRecallEasy-v0", tmp_path / "run", frames=12_000))
    expect(page.locator(".state pre")).to_have_count(3)
    expect(page.locator(".verdict")).to_contain_text("Code:")


@pytest.mark.parametrize(("steps", "steppers"), [(30, 0), (200, 1)])
def test_an_unfinished_run(show, tmp_path, steps, steppers):
    class Failing(Recall):
        left = steps

        def step(self, action):
            self.left -= 1
            assert self.left
            return super().step(action)

    with pytest.raises(SimulatorError):
        quickly(Failing, tmp_path / "run")
    page = show(tmp_path / "run")
    expect(page.get_by_text("This run is unfinished")).to_be_visible()
    expect(page.locator(".stepper")).to_have_count(steppers)


def test_a_missing_run(tmp_path):
    with pytest.raises(BelieverError, match="not a run folder"):
        report([tmp_path / "absent"], tmp_path / "report.html")
