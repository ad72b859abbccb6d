"""Options of the commands that can call a server.

Declare each as a parameter, then: `open_target(target, **connect_options(tls, tls_ca, ...))`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from believer.deploy import ConnectOptions

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET", help="A model file, a shipped model's name, or grpc://host:port[/model]."
    ),
]
Tls = Annotated[bool, typer.Option("--tls", help="Use TLS, trusting the public authorities.")]
TlsCa = Annotated[
    Path | None, typer.Option("--tls-ca", help="Use TLS, trusting the authorities in this file.")
]
TlsCert = Annotated[
    Path | None, typer.Option("--tls-cert", help="This client's certificate, for mutual TLS.")
]
TlsKey = Annotated[Path | None, typer.Option("--tls-key", help="The certificate's private key.")]
TokenFile = Annotated[
    Path | None,
    typer.Option("--token-file", help="A file with the bearer token. Default: $BELIEVER_TOKEN."),
]


def connect_options(
    tls: bool,
    tls_ca: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    token_file: Path | None,
) -> ConnectOptions:
    return {
        "tls": tls,
        "tls_ca": tls_ca,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "token_file": token_file,
    }
