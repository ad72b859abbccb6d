"""`believer serve` and `believer bench` as an operator meets them."""

import json
import os
import subprocess
import sys

import pytest

from believer.deploy import Unavailable, connect
from believer.deploy.bench import bench, time_calls
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.processes import Believer, free_port
from tests.deploy.support import (
    ROOT,
    Raw,
    action_of,
    assert_same,
    eventually,
    frozen,
    is_healthy,
    readings,
    refused,
    step_request,
    undisturbed,
)


def believer(*arguments, **options):
    command = [sys.executable, "-m", "believer", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve missing.onnx", "no model 'missing.onnx'"),
        ("serve {model} {model}", "two models are named 'agent'"),
        ("serve {model} --address {taken}", "cannot listen on {taken}: Address already in use"),
        ("serve {model} --address 50051", "expected an address like"),
        ("serve {model} --address 0.0.0.0:0", "--insecure"),
        ("serve {model} --max-lanes 0", "--max-lanes must be above 0"),
        ("serve {model} --store redis://:secret@{free}", "session store cannot be reached"),
        ("serve {model} --store secret", "--store takes a URL"),
        ("serve {model} --store redis+sentinel://:secret@{free}", "--store takes a URL"),
        ("serve {model} --store redis+sentinel://:secret@{free}/main", "No master found"),
        ("bench grpc://{free}", "cannot reach {free}"),
        ("bench {model} --streams 2", "needs a grpc:// target"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(model, server, arguments, cause):
    names = {"model": model, "taken": server.address, "free": f"127.0.0.1:{free_port()}"}
    result = believer(*(word.format(**names) for word in arguments.split()))
    assert (result.returncode, result.stdout) == (1, "")
    assert cause.format(**names) in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "secret" not in result.stderr


def test_serving_works_where_torch_and_gymnasium_cannot_be_imported(model, tmp_path):
    for name in "torch", "gymnasium", "onnx", "redis":
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    with Believer(model, env=environment) as server:
        result = believer("bench", server.target, "--seconds", 0.05, "--json", env=environment)
    assert result.returncode == 0, result.stderr
    assert {"p50_us", "p99_us", "steps_per_second"} <= json.loads(result.stdout).keys()


@pytest.mark.parametrize(("streams", "lanes"), [(1, 1), (64, 1), (1, 256), (3, 5)])
def test_the_load_tool_reports_steps_that_the_server_took(server, streams, lanes):
    before = server.metric("believer_lane_steps_total")
    result = bench(server.target, streams, lanes, seconds=0.2)
    assert (result.streams, result.lanes) == (streams, lanes)
    assert result.steps_per_second * result.seconds == pytest.approx(result.ticks * lanes)
    assert result.ticks >= streams
    assert 0 < result.p50_us <= result.p99_us <= result.seconds * 1e6
    # The server also took the warm-up, at least one tick for each stream.
    taken = server.metric("believer_lane_steps_total") - before
    assert taken >= (result.ticks + streams) * lanes


def test_the_load_tool_computes_its_figures_from_the_timed_ticks(monkeypatch):
    clock = [0.0]

    def tick(count):
        clock[0] += 9 if count % 10 == 0 else 1

    monkeypatch.setattr("believer.deploy.bench.time.perf_counter", lambda: clock[0])
    result = time_calls(tick, seconds=180, lanes=4)
    assert (result.ticks, result.seconds, result.p50_us, result.p99_us) == (100, 180, 1e6, 9e6)
    assert result.steps_per_second == 400 / 180


def test_metrics_count_refusals_by_status(server, raw):
    before = server.metric("believer_refusals_total", code="NOT_FOUND")
    with pytest.raises(Exception, match="NOT_FOUND"):
        raw.act("unknown", 1, readings())
    assert server.metric("believer_refusals_total", code="NOT_FOUND") == before + 1
    assert server.metric("process_resident_memory_bytes") > 0


def test_sigterm_lets_a_session_in_use_finish_and_refuses_new_ones(model):
    actions = []

    def step_and_check_health():
        actions.append(session.act(readings(seed=len(actions))))
        return not is_healthy(server.address)

    with Believer(model, "--drain-seconds", 60) as server, connect(server.address) as agent:
        with agent.session(0) as session:
            assert not step_and_check_health()
            server.popen.terminate()
            eventually(step_and_check_health)
            with connect(server.address, timeout=0.3) as late:
                step_and_check_health()
                with pytest.raises(Unavailable, match="shutting down"):
                    late.session()
            step_and_check_health()
        assert server.popen.wait(30) == 0
        assert server.log().splitlines()[-1].endswith("stopped")
    assert_same(actions, undisturbed(model, [readings(seed=step) for step in range(len(actions))]))


def test_a_draining_server_refuses_steps_on_every_method(model, redis_server):
    """With Redis frozen, one step stays in hand and keeps the server draining."""
    with Believer(model, "--store", redis_server.url) as server, Raw(server.address) as raw:
        in_hand, late = (step_request(raw.open(), 1, readings()) for _ in range(2))
        with frozen(redis_server):
            call = raw.Step.future(in_hand)
            raw.Describe(pb.DescribeRequest())  # The step is now in the server too.
            server.popen.terminate()
            eventually(lambda: not is_healthy(server.address))
            with refused("UNAVAILABLE", "shutting down"):
                raw.Step(late)
            with refused("UNAVAILABLE", "shutting down"):
                next(raw.Steps(iter([late])))
        assert_same([action_of(call.result())], undisturbed(model, [readings()]))
        assert server.popen.wait(30) == 0


def test_an_abandoned_session_does_not_hold_a_shutdown_up(model):
    with Believer(model, "--drain-seconds", 600) as server, connect(server.address) as agent:
        agent.session().act(readings())
        server.popen.terminate()
        assert server.popen.wait(30) == 0
        assert "Traceback" not in server.log()
