"""The browser's example and C++'s give Python's actions, for any model."""

import re

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium import spaces
from playwright.sync_api import expect

from believer.deploy import load
from believer.deploy.files import find_model
from believer.envs.tasks import TASKS, gymnasium_id
from believer.envs.tasks.sphinx import Sphinx
from believer.train import export
from tests.deploy import models
from tests.envs.toys import Sampler
from tests.examples.recording import assert_actions, plain, record
from tests.train.test_mixed_actions import Drive
from tests.train.toys import quickly

TYPES = ["bool", "f2", "f4", "f8", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))]
EVERYTHING = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (24, 28, 3), np.uint8),
        "é/~ x": spaces.Tuple([spaces.Box(0, 1, (2,), dtype) for dtype in TYPES]),
        "mode": spaces.Discrete(4, start=-2),
        "switches": spaces.MultiBinary(3),
        "unbounded": spaces.Box(-np.inf, np.inf, ()),
    }
)


class Masked(Sampler):
    def show(self):
        observation, info = super().show()
        return observation, info | {"action_mask": np.ones(self.action_space.nvec.sum(), np.int8)}


TRAINED = {
    "every type": lambda: Sampler(
        EVERYTHING, spaces.Box(-0.1, 0.3, (2, 2), np.float64), spaces.Discrete(3)
    ),
    "masked": lambda: Masked(spaces.Discrete(5), spaces.MultiDiscrete([2, 4]), spaces.Discrete(3)),
}


@pytest.fixture(scope="session", params=TRAINED)
def trained(request, tmp_path_factory):
    folder, make = tmp_path_factory.mktemp("trained"), TRAINED[request.param]
    run = quickly(make, folder / "run", frames=2000, lanes=16, threads=1, belief={"surprise": True})
    return export(run, folder / "model.onnx"), make


@pytest.fixture
def write(tmp_path):
    def written(content):
        (tmp_path / "model.onnx").write_bytes(content)
        return tmp_path / "model.onnx"

    return written


def sampler(action):
    return Sampler(spaces.Box(-1, 1, (4,)), action)


@pytest.mark.parametrize("task", TASKS)
def test_shipped_models_on_their_tasks(play, task):
    model = find_model(task)
    env = gymnasium.make(gymnasium_id(task), **load(model).spec.env_args)
    steps, actions = record(model, env, 40 if task == "escape-room" else 200)
    assert_actions(play(model, steps), actions)


def test_models_fresh_from_export(play, trained):
    model, make = trained
    assert {"state.probabilities", "surprise"} < load(model).spec.belief_outputs().keys()
    steps, actions = record(model, make(), 40)
    assert_actions(play(model, steps), actions)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize(
    ("field", "space", "options"),
    [
        (models.discrete(4, start=-1), spaces.Discrete(4, start=-1), {"masked": True}),
        (models.multi_discrete(2, 5, 3), spaces.MultiDiscrete([2, 5, 3]), {"masked": True}),
        (models.multi_binary(3), spaces.MultiBinary(3), {"code": 0}),
        (models.box((2, 3), "float16"), spaces.Box(-1, 1, (2, 3), np.float16), {"memory": 700}),
        (models.box(()), spaces.Box(-1, 1, ()), {"memory": 0, "code": 0}),
    ],
)
def test_sampled_and_most_likely_actions_of_each_layout(play, write, field, space, options):
    model = write(models.build(action=field, **options))
    steps, actions = record(model, sampler(space), 60)
    assert_actions(play(model, steps), actions)

    actions = []
    with load(model) as agent, agent.session(most_likely=True) as session:
        for step in steps:
            del step["noise"]
            if step["first"]:
                session.reset()
            given = {key: step.get(key) for key in ("mask", "executed")}
            actions.append(session.act(step["observation"], **given))
    assert_actions(play(model, steps, most_likely=True), actions)


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    return export(quickly(Drive, folder / "run", frames=200, lanes=4), folder / "model.onnx")


def test_a_mixed_action_with_a_mask(play, request, mixed):
    nested = request.node.callspec.params["play"] == "browser"
    given = {"observation": 1, "mask": [0, 0, 1, 1, 0]}
    executed, unknown = ({"gear": gear, "hands": [[0.5], 1]} for gear in (-1, 7))
    with load(mixed) as agent, agent.session(most_likely=True) as session:
        wanted = [session.act(**given), session.act(**given, executed=executed)]
    action = agent.spec.action
    steps = [given] + [
        given | {"executed": each if nested else plain(action.pack(each))}
        for each in (executed, unknown)
    ]
    *replies, refusal = play(mixed, steps, most_likely=True)
    rows = [action.pack(reply) if nested else reply for reply in replies]
    assert np.allclose(rows, [action.pack(each) for each in wanted], atol=1e-5)
    assert "gear" in refusal["error"]


def test_their_own_noise_is_standard_normal(play, write):
    model, steps = write(models.build(memory=0)), [{"observation": [0, 0, 0, 0]}] * 2000
    noise = np.arctanh(play(model, steps)) / 0.3  # All that this model does with a blank reading.
    # Each limit is more than six standard errors away.
    assert np.abs(noise.mean(0)).max() < 0.15
    assert np.abs(np.cov(noise.T) - np.eye(2)).max() < 0.2
    assert 0.63 < (np.abs(noise) < 1).mean() < 0.73


def test_unknown_outputs_and_metadata_are_ignored(play, write):
    model = write(models.build())
    steps, actions = record(model, sampler(spaces.Box(-1, 1, (2,))), 10)
    graph = onnx.load(model)
    graph.graph.node.append(onnx.helper.make_node("Neg", ["next_memory"], ["novel"]))
    graph.graph.output.insert(0, onnx.helper.make_tensor_value_info("novel", 1, ["lanes", 8]))
    (entry,) = graph.metadata_props
    entries = {"before": "é", entry.key: entry.value.replace("{", '{"novel": 1, ', 1), "after": ""}
    onnx.helper.set_model_props(graph, entries)
    assert_actions(play(write(graph.SerializeToString()), steps), actions)


BAD_STEPS = [
    ({"observation": {"level": 3}}, "observation.reading is missing"),
    ({"observation": {"reading": [0], "level": 3}}, "reading has 1 values, expected 2"),
    ({"observation": {"reading": [0, None], "level": 3}}, "reading cannot hold"),
    ({"observation": {"reading": [0, "1"], "level": 3}}, "reading cannot hold"),
    ({"observation": {"reading": [0, 0], "level": 256}}, "level cannot hold 256"),
    ({"observation": {"reading": [0, 0], "level": 1.5}}, "level cannot hold 1.5"),
    ({"observation": {"reading": [0, 1e30], "level": 3}}, "overflow"),
    ({"executed": [0, 3]}, "cannot hold 3"),
    ({"mask": None}, "mask is missing"),
    ({"mask": [1, 1, 1]}, "mask has 3 values, expected 5"),
    ({"mask": [1, 1, 0, 0, 0]}, "mask allows no action"),
    ({"noise": []}, "noise has 0 values, expected 5"),
]


def test_a_bad_step_is_named_and_changes_nothing(play, write):
    fields = models.box((2,), path=("reading",)), models.box((), "uint8", 0, 255, ("level",))
    model = write(models.build(fields, models.multi_discrete(2, 3), masked=True))
    seen = spaces.Dict(reading=spaces.Box(-1, 1, (2,)), level=spaces.Box(0, 3, (), np.uint8))
    steps, actions = record(model, Sampler(seen, spaces.MultiDiscrete([2, 3])), 3 * len(BAD_STEPS))
    faults = BAD_STEPS * 3
    pairs = [(step | fault, step) for step, (fault, _) in zip(steps, faults, strict=True)]
    replies = play(model, [step for pair in pairs for step in pair])
    for reply, (_, message) in zip(replies[::2], faults, strict=True):
        assert message in reply["error"]
    assert_actions(replies[1::2], actions)


def test_what_does_not_fit_the_model_is_refused(play, write):
    for content, message in [
        (models.build(), "takes no mask"),
        (models.build(format_version=99), "format version 99"),
        (models.with_metadata(models.build(), {}), "not written by `believer export`"),
        (models.build()[:500], "(?i)protobuf parsing failed"),
    ]:
        (reply,) = play(write(content), [{"observation": [0, 0, 0, 0], "mask": [1]}])
        assert re.search(message, reply["error"])


def test_the_pages_game_has_the_rules_of_the_task(open_page):
    task, rng, episodes, expected = Sphinx(1), np.random.default_rng(0), [], []
    task.rng = rng
    for _ in range(40):
        task.restart(np.arange(1))
        x, y, heading = np.unravel_index(task.pose[0], (8, 8, 4))
        start = {"x": x, "y": y, "heading": heading, "prize": task.prize[0]}
        actions, total, ended = [], 0.0, False
        while not ended:
            actions.append(rng.choice(3, p=[0.2, 0.2, 0.6]))
            (reward,), (terminated,), (truncated,) = task.step(np.array(actions[-1:]))
            total, ended = total + reward, terminated or truncated
            expected.append([task.observe().tobytes().hex(), total, ended])
        episodes.append([start, actions])
    replay = """async (episodes) => {
      const { Sphinx } = await import("./sphinx.js");
      return episodes.flatMap(([start, actions]) => {
        const game = new Sphinx(start);
        return actions.map((action) => {
          game.step(action);
          return [Uint8Array.from(game.observe().flat(2)).toHex(), game.total, game.ended];
        });
      });
    }"""
    assert open_page({"page.js": ""}).evaluate(replay, plain(episodes)) == plain(expected)


@pytest.mark.slow
def test_the_page_wins_and_draws_a_belief_that_a_hint_sharpens(open_page):
    page = open_page()
    page.get_by_label("Speed").fill("60")
    expect(page.locator("#score")).to_contain_text(
        re.compile(r": ([5-9]|\d\d+)\. "), timeout=60_000
    )
    assert float(page.locator("#score").inner_text().split()[-1].rstrip(".")) > 0.5

    page.get_by_label("Pause").check()
    status = page.locator("#status")
    for awaited in ("Step 1:", "it was told"):
        while awaited not in (shown := status.inner_text()):
            page.get_by_role("button", name="Step").click()
            expect(status).not_to_have_text(shown)
    doubts = page.locator("#doubt rect").evaluate_all("all => all.map(x => x.height.baseVal.value)")
    assert doubts[-1] < doubts[0] / 2
    expect(page.locator("#belief circle")).to_have_count(load("sphinx").spec.code_size)
    page.close()
