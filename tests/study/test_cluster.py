"""A sweep on a real Ray cluster of two nodes, one of which is stopped midway."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.study import sweep
from believer.train import Run
from tests.train import toys

# Ray listens on every interface and leaves processes behind, so it gets namespaces of its own.
ALONE = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
PLAN = """
methods = ["recurrent"]
seeds = 2
episodes = 200
settings = { frames = 80_000, lanes = 32, policy.horizon = 32, policy.minibatch = 1024, collect.frames = 2000, policy.layers = [16], belief.memory = 16 }
tasks = [{ task = "mine/toys.py:Recall" }, { task = "t-mase", seeds = 1 }]
"""  # noqa: E501


def test_a_sweep_outlives_a_node_and_needs_no_shared_files(tmp_path):
    if subprocess.run([*ALONE, "true"], check=False).returncode:
        pytest.skip("this machine gives no namespaces")
    project = tmp_path / "project"
    (project / "mine").mkdir(parents=True)
    (project / "mine/toys.py").write_text(Path(toys.__file__).read_text())
    (project / "plan.toml").write_text(PLAN)
    # Without this file, Ray's head asks the cloud's metadata service where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    local = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    subprocess.run(
        [*ALONE, sys.executable, Path(__file__).with_name("two_nodes.py"), project],
        env=os.environ | local | {"HOME": str(tmp_path)},
        cwd=tmp_path,
        check=True,
        timeout=400,
    )

    *good, bad = json.loads((project / "out/results.json").read_text())
    assert "did you mean 't-maze'" in bad["error"]
    assert len(good) == 2
    for result in good:
        folder = project / "out/runs" / result["run"]
        assert Run.open(folder / "run").finished
        assert result["score"]["mean_return"] > 0.8
        assert evaluate(folder / "model.onnx", toys.Recall, episodes=200).mean_return > 0.8


@pytest.mark.parametrize(("address", "cause"), [("127.0.0.1:1", "refused"), ("head", "HOST:PORT")])
def test_a_wrong_address_is_refused_at_once(address, cause, tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    with pytest.raises(BelieverError, match=f"cannot join the Ray cluster at {address}.*{cause}"):
        sweep(tmp_path / "plan.toml", tmp_path / "out", ray=address)
