"""Train Sphinx from nothing, export it, serve it, and play it through gRPC."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import believer.envs  # noqa: F401  Registers the tasks.
from believer.deploy import connect

BELIEVER = [sys.executable, "-m", "believer"]
EPISODES = 1000


def play(address: str) -> None:
    env, returns, latencies = gymnasium.make("believer/Sphinx-v0"), [], []
    with connect(address) as agent, agent.session(seed=0) as session:
        for episode in range(EPISODES):
            observation, _ = env.reset(seed=episode)
            session.reset()
            total, done = 0.0, False
            while not done:
                began = time.perf_counter()
                action = session.act(observation)
                latencies.append(1e6 * (time.perf_counter() - began))
                observation, reward, terminated, truncated, _ = env.step(action)
                total, done = total + float(reward), terminated or truncated
            returns.append(total)
    stderr = np.std(returns, ddof=1) / np.sqrt(EPISODES)
    p50, p99 = np.percentile(latencies, [50, 99])
    print(f"\n{EPISODES:,} episodes through gRPC")
    print(f"return        {np.mean(returns):.3f} ± {stderr:.3f} (the optimum is 0.8)")
    print(f"step latency  {p50:.0f} µs at p50, {p99:.0f} µs at p99")


def main() -> None:
    Path("runs").mkdir(exist_ok=True)
    run = tempfile.mkdtemp(prefix="demo-", dir="runs")
    model = f"{run}/sphinx.onnx"
    subprocess.run([*BELIEVER, "train", "sphinx", "--out", run], check=True)
    subprocess.run([*BELIEVER, "export", run, "--out", model], check=True)
    serve = [*BELIEVER, "serve", model, "--address", "127.0.0.1:0"]  # Port 0 is any free one.
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            play(server.stdout.readline().split()[-1])  # "serving sphinx on 127.0.0.1:PORT"
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
