"""Clients that share no code with the server."""

import json
import os
import subprocess

from believer.deploy import load
from benchmarks.serving.processes import free_port
from tests.deploy.support import ROOT, assert_same, readings, require, undisturbed

NODE_EXAMPLE = ROOT / "examples" / "node"


def test_the_node_client_plays_two_episodes(server, model):
    require("node")
    require("`npm ci` in examples/node", found=(NODE_EXAMPLE / "node_modules").is_dir())
    episodes, expected = readings(2, 3), []
    with load(model) as agent, agent.session(5) as session:
        for episode in episodes:
            session.reset()
            expected += [session.act(observation) for observation in episode]

    def node(text):
        command = ["node", NODE_EXAMPLE / "client.js", server.address, "5"]
        proxied = os.environ | {"https_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
        return subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=60, env=proxied
        )

    result = node("\n\n".join("\n".join(map(json.dumps, one)) for one in episodes.tolist()))
    assert result.returncode == 0, result.stderr
    assert_same([json.loads(line) for line in result.stdout.splitlines()], expected)
    result = node("[1, 2]")
    assert result.returncode == 1
    assert "INVALID_ARGUMENT: observation has 2 values, expected 4" in result.stderr


def test_grpcurl_plays_by_reflection(server, model):
    require("grpcurl")

    def call(method, **request):
        command = ["grpcurl", "-plaintext", "-d", json.dumps(request), server.address, method]
        return json.loads(subprocess.check_output(command, timeout=60))

    assert call("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    session = call("believer.v1.Agent/OpenSession", seed=0)["session_id"]
    observation = [{"values": readings().tolist()}]
    reply = call("believer.v1.Agent/Step", session_id=session, step=1, observation=observation)
    assert_same([reply["action"]["values"]], undisturbed(model, [readings()]))
    assert call("believer.v1.Agent/CloseSession", session_id=session) == {}
