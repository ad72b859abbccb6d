"""Many agents, from training to a served session."""

from believer.deploy import load
from believer.evaluate import evaluate
from believer.train import export
from tests.envs.teams import Shifts
from tests.test_docs import blocks, execute
from tests.train.toys import quickly


class Unmasked(Shifts):
    """Adds up its rewards, and takes the illegal action for a wrong one."""

    earned = 0

    def show(self, before):
        return super().show(before)[0], {}

    def step(self, actions):
        result = super().step({name: min(action, 1) for name, action in actions.items()})
        self.earned += sum(result[1].values())
        return result


def test_agents_that_come_and_go_each_remember_their_own_cue(tmp_path):
    run = quickly(Unmasked, tmp_path / "run", frames=24_000)
    earned = run.load("best").header.scores.earned
    assert not earned.per_step
    assert earned.mean_return > 0.9  # Without a memory of its own, 0.5.
    with load(export(run, tmp_path / "model.onnx")) as agent:
        assert evaluate(agent, Unmasked, episodes=50).mean_return > 0.9 * 4 / 3
        env, serving = Unmasked(), blocks("environments.md", "python")[1]
        for _ in range(20):
            execute(serving, env=env, agent=agent)
    assert env.earned > 0.9 * 4 * 20
