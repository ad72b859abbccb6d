"""A client whose process forks, as multiprocessing and data loaders do."""

import json
import signal
import subprocess
import sys

import pytest

from tests.deploy.support import ROOT, assert_same, readings, undisturbed

PROGRAM = """
import json, os, signal, sys, time
import psutil
from believer.deploy import DeadlineExceeded, connect
from tests.deploy.support import eventually, readings

address, server = sys.argv[1], psutil.Process(int(sys.argv[2]))
observations = readings(3)
agent = connect(address)
parents, childs = agent.session(0), agent.session(0)
for session in parents, childs:
    session.act(observations[0])

if not (child := os.fork()):
    signal.alarm(30)
    if sys.argv[3] == "True":
        childs = connect(address).session(0)
        childs.act(observations[0])
    childs.act(observations[1])
    server.suspend()
    try:
        eventually(lambda: server.status() == psutil.STATUS_STOPPED)
        childs.act(observations[2], timeout=0.02)
    except DeadlineExceeded:
        server.resume()
        print(json.dumps(childs.settle().tolist()), flush=True)
    agent.close()
    os._exit(0)

assert os.waitpid(child, 0)[1] == 0
parents.act(observations[1])
print(json.dumps(parents.act(observations[2]).tolist()))
"""


@pytest.mark.parametrize("connects_again", [False, True])
def test_a_forked_client_keeps_its_timeouts_and_leaves_its_parent_working(
    server, model, connects_again
):
    arguments = map(str, [server.address, server.popen.pid, connects_again])
    try:
        result = subprocess.run(
            [sys.executable, "-c", PROGRAM, *arguments],
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=60,
        )
    finally:
        server.popen.send_signal(signal.SIGCONT)
    assert result.returncode == 0, result.stderr
    actions = [json.loads(line) for line in result.stdout.splitlines()]
    assert_same(actions, [undisturbed(model, readings(3))[2]] * 2)
