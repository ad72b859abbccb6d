"""mjlab's cart-pole swing-up with the velocities taken from the actor, beside rsl_rl.

`MUJOCO_GL=disable python -m benchmarks.simulators.swing_up` trains rsl_rl's recurrent PPO, with
mjlab's settings and its asymmetric critic, and then believer for half the time that took.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.tasks.cartpole.cartpole_env_cfg import cartpole_ppo_runner_cfg, cartpole_swingup_env_cfg

from believer.cli.options import parse_pairs
from believer.evaluate import evaluate
from believer.train import export, train

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def make(num_envs: int, seconds: float = 50.0) -> ManagerBasedRlEnv:
    config = cartpole_swingup_env_cfg()
    config.scene.num_envs, config.episode_length_s = num_envs, seconds
    for term in ("cart_vel", "pole_vel"):
        del config.observations["actor"].terms[term]
    return ManagerBasedRlEnv(config, device=DEVICE)


def rsl_rl(lanes: int, iterations: int) -> tuple[float, float]:
    """The seconds that it trained for, and the return of its mean action."""
    began, env = time.monotonic(), RslRlVecEnvWrapper(make(lanes))
    config: dict[str, Any] = dataclasses.asdict(cartpole_ppo_runner_cfg())
    for part in ("actor", "critic"):
        config[part] |= {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 64}
    runner = MjlabOnPolicyRunner(env, config, device=DEVICE)
    runner.learn(iterations, init_at_random_ep_len=True)
    seconds, policy = time.monotonic() - began, runner.get_inference_policy()
    with torch.inference_mode():
        (shown, _), total = env.reset(), 0.0
        policy.reset()
        for _ in range(env.max_episode_length):
            shown, reward, _, _ = env.step(policy(shown))
            total += reward.mean().item()
    return seconds, total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", type=int, default=256)
    parser.add_argument("--iterations", type=int, default=500, help="Of rsl_rl.")
    parser.add_argument("--set", action="append", help="A setting of believer's.")
    options = parser.parse_args()
    make(options.lanes).close()  # Neither should pay for compiling the kernels.
    seconds, theirs = rsl_rl(options.lanes, options.iterations)
    print(f"rsl_rl: {theirs:.1f} in {seconds:.0f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"minutes": seconds / 120, "lanes": options.lanes} | parse_pairs(options.set)
        run = train(make, Path(folder) / "run", overrides=settings)
        model = export(run, Path(folder) / "model.onnx")
        ours = evaluate(model, make, episodes=64, most_likely=True).mean_return
    print(f"believer: {ours:.1f} in {seconds / 2:.0f} s")


if __name__ == "__main__":
    main()
