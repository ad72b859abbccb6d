import json
import os
import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from believer.deploy import connect
from benchmarks.serving.processes import Believer
from tests.deploy.support import ROOT, is_healthy, readings


def test_the_image_and_manifest_start_a_server_that_passes_its_probes(
    model, certificates, redis_server, tmp_path
):
    """Their command line, moved to loopback and to this test's secrets."""
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    deployment = next(yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert entrypoint[:2] == ["believer", "serve"]
    command = [*entrypoint[2:], *container["args"]]
    listening = {int(port) for port in re.findall(r"0\.0\.0\.0:(\d+)", " ".join(command))}
    assert listening == {port["containerPort"] for port in container["ports"]}

    (tmp_path / "token").write_text("a-test-token")
    stand_ins = {
        r"0\.0\.0\.0:\d+": "127.0.0.1:0",
        "^sphinx$": model,
        "/secrets/tls/tls.crt": certificates.server[1],
        "/secrets/tls/tls.key": certificates.server[3],
        "/secrets/believer": tmp_path,
    }
    for pattern, stand_in in stand_ins.items():
        command = [re.sub(pattern, str(stand_in), word) for word in command]
    environment = os.environ | {container["env"][0]["name"]: redis_server.url}
    with Believer(*command, env=environment) as server:
        for probe in container["readinessProbe"]["grpc"], container["livenessProbe"]["grpc"]:
            assert f"--health-address=0.0.0.0:{probe['port']}" in container["args"]
            assert is_healthy(server.addresses["health"], probe.get("service", ""))
        with connect(server.address, tls_ca=certificates.ca, token="a-test-token") as agent:
            agent.session().act(readings())
        assert server.metric("believer_lane_steps_total") == 1
        assert "TLS, bearer token; sessions in Redis" in server.log()


@pytest.mark.parametrize("extra", ["", "cuda"])
@pytest.mark.parametrize(
    "platform",
    [
        "linux x86_64",
        "linux aarch64",
        "win32 AMD64",
        "win32 ARM64",
        "darwin arm64",
        "darwin x86_64",
    ],
)
def test_every_platform_installs_one_onnxruntime(platform, extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"].get(extra, [])
    markers = dict(zip(["sys_platform", "platform_machine"], platform.split(), strict=True))
    names = {
        one.name
        for one in map(Requirement, wanted)
        if not one.marker or one.marker.evaluate(markers)
    }
    assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1
