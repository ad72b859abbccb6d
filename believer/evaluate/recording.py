"""One episode as a GIF."""

import io
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from believer.deploy import Agent
from believer.envs.discovery.naming import TaskName, make_environment
from believer.envs.episodes import play
from believer.errors import BelieverError
from believer.evaluate.matching import choose_task, simulator_for
from believer.evaluate.targets import Target, opened, policy_of
from believer.files import write_atomically

_LONGEST_RECORDING = 1000


def record(
    target: Target,
    out: str | os.PathLike[str],
    task: TaskName | None = None,
    *,
    env_args: dict[str, Any] | None = None,
    seed: int = 0,
    most_likely: bool = False,
) -> float:
    """Write one episode, up to its 1,000th step, as a GIF. Gives that episode's return."""
    if Path(out).suffix.lower() != ".gif":
        raise BelieverError(f"a recording is a GIF, so its name must end in .gif: {out}")
    cameras = []
    with opened(target) as agent:
        if not isinstance(agent, Agent):
            raise BelieverError("only a model can be recorded, and not a function")
        chosen, args = choose_task(agent.spec, task, env_args or {})

        def make() -> gymnasium.Env:
            env = make_environment(chosen, args, render=True)
            if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
                env.close()
                raise BelieverError(
                    'recording needs a single environment that renders with render_mode="rgb_array"'
                )
            cameras.append(gymnasium.wrappers.RenderCollection(env, reset_clean=False))
            return cameras[-1]

        with (
            simulator_for(make, 1, {}) as simulator,
            policy_of(agent, simulator, seed, most_likely) as policy,
        ):
            outcomes = play(simulator, policy, 1, seed, _LONGEST_RECORDING)
    pictures: list[Any] = cameras[-1].frame_list[: outcomes.lengths[0] + 1]
    if not all(isinstance(p, np.ndarray) and p.dtype == np.uint8 for p in pictures):
        raise BelieverError("the environment's render() must return a uint8 image to be recorded")
    pause = max(20, 1000 // (cameras[-1].metadata.get("render_fps") or 8))
    first, *rest = map(Image.fromarray, pictures)
    gif, pauses = io.BytesIO(), [pause] * len(rest) + [1000]
    first.save(gif, "gif", save_all=True, append_images=rest, duration=pauses, loop=0)
    write_atomically(Path(out), gif.getvalue())
    return float(outcomes.returns[0])
