"""Episodes that Python played, as JSON for the examples to replay."""

import itertools
import json

import numpy as np

from believer.deploy.model import Model


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def record(model, env, count, seed=0):
    """`count` steps with their noise, and the actions. Some are overridden, and episodes cut."""
    graph, rng = Model.read(model), np.random.default_rng(seed)
    spec, steps, actions = graph.spec, [], []
    env.observation_space.seed(seed)
    env.action_space.seed(seed)
    (observation, _), first = env.reset(seed=seed), True
    memory, ran = np.zeros((1, spec.memory_size), np.float32), env.action_space.sample()
    overridden = False
    for _ in range(count):
        given = {"first": np.array(first), "noise": rng.standard_normal(spec.noise_size, "float32")}
        if spec.masked:
            given["mask"] = np.concatenate([_allow(rng, size) for size in spec.action.choices()])
        step = given | {"observation": observation} | ({"executed": ran} if overridden else {})
        steps.append(plain(step))

        given["previous_action"] = np.asarray(ran, spec.action.dtype)
        given |= {at.name: np.asarray(at.pick(observation), at.dtype) for at in spec.observation}
        results = graph.run({name: x[None] for name, x in given.items()} | {"memory": memory})
        memory, (action,) = results["next_memory"], results["action"]
        actions.append(action)

        overridden = rng.random() < 0.15
        ran = env.action_space.sample() if overridden else action
        observation, _, terminated, truncated, _ = env.step(ran)
        if first := bool(terminated or truncated or rng.random() < 0.06):
            (observation, _), overridden = env.reset(), False
    return steps, actions


def _allow(rng, choices):
    return (rng.random(choices) < 0.5) | (np.arange(choices) == rng.integers(choices))


def assert_actions(replies, expected):
    for at, reply, action in zip(itertools.count(), replies, expected):
        assert not isinstance(reply, dict), f"step {at}: {reply}"
        action = np.asarray(action)
        assert np.shape(reply) == ((action.size,) if action.ndim else ())
        if action.dtype.kind == "f":
            tolerance = max(1e-4, np.finfo(action.dtype).eps)
            assert np.allclose(reply, action.ravel(), tolerance, tolerance), f"step {at}"
        else:
            assert np.array_equal(np.ravel(reply), action.ravel()), f"step {at}"
    assert len(replies) == len(expected)
