import os
import socket
import threading

import pytest

from believer.deploy import Unauthenticated, Unavailable, connect
from believer.deploy.client.connection import Connection
from believer.deploy.server.config import Security
from believer.deploy.server.security import AccessControl
from believer.errors import BelieverError
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.processes import Believer, Certificates, free_port
from tests.deploy.support import Raw, assert_same, is_healthy, readings, refused, undisturbed

TOKEN = "a-test-token"


@pytest.fixture(autouse=True)
def _no_token_from_outside(monkeypatch):
    monkeypatch.delenv("BELIEVER_TOKEN", raising=False)


def acts(address, **options):
    with connect(address, **options) as agent, agent.session() as session:
        return session.act(readings()).shape == (2,)


def access(address, cert=None, key=None, client_ca=None, token_file=None, insecure=False):
    return AccessControl(address, Security(cert, key, client_ca, token_file, insecure))


def test_tls_with_a_token_and_a_health_port_without(model, certificates, tmp_path, monkeypatch):
    token_file = tmp_path / "token"
    token_file.write_text(TOKEN + "\n")
    options = *certificates.server, "--token-file", token_file, "--health-address", "127.0.0.1:0"
    with Believer(model, *options) as server:
        assert acts(server.address, tls_ca=certificates.ca, token=TOKEN)
        assert acts(server.address, tls_ca=certificates.ca, token_file=token_file)
        for token in None, TOKEN + "x":
            with pytest.raises(Unauthenticated, match="missing or wrong"):
                acts(server.address, tls_ca=certificates.ca, token=token)
        monkeypatch.setenv("BELIEVER_TOKEN", TOKEN)
        assert acts(server.address, tls_ca=certificates.ca)
        with pytest.raises(Unavailable, match="TLS settings"):
            acts(server.address, connect_timeout=0.5)

        assert is_healthy(server.addresses["health"])
        with Raw(server.addresses["health"]) as raw, refused("UNIMPLEMENTED"):
            raw.open()
        assert TOKEN not in server.log()


def test_a_token_from_the_environment_guards_every_method(model):
    with Believer(model, env=os.environ | {"BELIEVER_TOKEN": TOKEN}) as server:
        assert acts(server.address, token=TOKEN)
        with Raw(server.address) as raw:
            for call in [
                lambda: raw.Describe(pb.DescribeRequest()),
                lambda: raw.OpenSession(pb.OpenRequest()),
                lambda: raw.Step(pb.StepRequest()),
                lambda: next(raw.Steps(iter([pb.StepRequest()]))),
                lambda: next(raw.SaveSession(pb.SaveRequest())),
                lambda: next(raw.Bundles(iter([pb.Bundle()]))),
                lambda: raw.RestoreSession(iter([])),
                lambda: raw.CloseSession(pb.CloseRequest()),
            ]:
                with refused("UNAUTHENTICATED"):
                    call()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("variable", ["grpc_proxy", "https_proxy", "http_proxy"])
def test_loopback_never_goes_through_a_proxy(client, server, monkeypatch, host, variable):
    for name in "no_proxy", "no_grpc_proxy":
        monkeypatch.delenv(name, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with client(server.address.replace("127.0.0.1", host), token=TOKEN) as agent:
            assert agent.session().act(readings()).shape == (2,)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_list_of_replicas_connects_over_tls(client, model, certificates, redis_server):
    options = *certificates.mutual_server, "--store", redis_server.url
    observations = readings(2)
    with Believer(model, *options) as one, Believer(model, *options) as other:
        by_name = other.address.replace("127.0.0.1", "localhost")
        listed = f"127.0.0.1:{free_port()},{one.address},{by_name}"
        with client(listed, **certificates.mutual_client) as agent:
            session = agent.session(0)
            actions = [session.act(observations[0])]
            one.kill()
            actions.append(session.act(observations[1]))
    assert_same(actions, undisturbed(model, observations))


def test_mutual_tls_admits_only_its_own_authority(model, certificates, tmp_path):
    strangers = Certificates(tmp_path)
    with Believer(model, *certificates.mutual_server) as server:
        assert acts(server.address, **certificates.mutual_client)
        for options in [
            {"tls_ca": certificates.ca},
            strangers.mutual_client | {"tls_ca": certificates.ca},
            certificates.mutual_client | {"tls_ca": strangers.ca},
        ]:
            with pytest.raises(Unavailable):
                acts(server.address, connect_timeout=0.5, **options)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "server.invalid:1"])
def test_other_addresses_need_tls_and_authentication(address, certificates, tmp_path):
    """It only decides: nothing here listens or connects."""
    identity = certificates.server[1::2]
    (tmp_path / "token").write_text(TOKEN)
    for arguments in [(), identity, (None, None, None, tmp_path / "token")]:
        with pytest.raises(BelieverError, match="--insecure"):
            access(address, *arguments)
    assert access(address, insecure=True).summary == "plain text"
    assert access(address, *identity, certificates.ca).summary == "mutual TLS"
    assert access(address, *identity, None, tmp_path / "token").summary == "TLS, bearer token"
    with pytest.raises(BelieverError, match="without TLS"):
        Connection(address, token=TOKEN)


def test_bad_credentials_are_named_at_the_start(certificates, tmp_path):
    cert, key = certificates.server[1::2]
    (empty := tmp_path / "empty").write_text("\n")
    for arguments, cause in [
        ((cert,), "give both"),
        ((cert, certificates.mutual_client["tls_key"]), "not a PEM certificate and its"),
        ((cert, key, empty), "holds no PEM certificate"),
        ((None, None, certificates.ca), "needs --tls-cert"),
        ((None, None, None, empty), "not empty"),
    ]:
        with pytest.raises(BelieverError, match=cause):
            access("127.0.0.1:1", *arguments)


def test_a_failed_connection_leaves_no_thread_behind(server):
    before = set(threading.enumerate())
    with pytest.raises(BelieverError, match="no model"):
        connect(server.address, model="other")
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
