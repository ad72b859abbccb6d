"""Who may call the server: TLS, client certificates and a bearer token."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from believer.deploy.network import (
    TOKEN_VARIABLE,
    is_loopback,
    read_authorities,
    read_identity,
    read_token,
    split_address,
)
from believer.deploy.server.config import Security
from believer.errors import BelieverError


class AccessControl:
    """The credentials and interceptors of the main port. Refuses an unsafe set-up."""

    def __init__(self, address: str, security: Security) -> None:
        identity = read_identity(security.tls_cert, security.tls_key)
        if security.tls_client_ca and not identity:
            raise BelieverError("--tls-client-ca needs --tls-cert and --tls-key")
        clients = read_authorities(security.tls_client_ca) if security.tls_client_ca else None
        token = read_token(security.token_file)

        protected = identity and (clients or token)
        if not (protected or security.insecure or is_loopback(split_address(address)[0])):
            raise BelieverError(
                f"{address} is open to other machines. Give --tls-cert and --tls-key with "
                f"--tls-client-ca, --token-file or ${TOKEN_VARIABLE}; or pass --insecure"
            )
        self.credentials = (
            grpc.ssl_server_credentials([identity], clients, require_client_auth=bool(clients))
            if identity
            else None
        )
        self.interceptors = [_TokenCheck(token)] if token else []
        transport = "mutual TLS" if clients else "TLS" if identity else "plain text"
        self.summary = f"{transport}, bearer token" if token else transport


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Runs once for each call, so it adds nothing to the steps on a stream."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        if hmac.compare_digest(str(given).encode(errors="replace"), self._expected):
            return await continuation(handler_call_details)
        # A streaming handler suits every kind of call, and refuses before any message is read.
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: Any, context: grpc.aio.ServicerContext) -> None:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        f"the bearer token is missing or wrong: set ${TOKEN_VARIABLE} or give a token file",
    )
