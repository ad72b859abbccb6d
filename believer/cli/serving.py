"""`believer serve` and `believer bench`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from believer.cli.connection import Target, Tls, TlsCa, TlsCert, TlsKey, TokenFile, connect_options
from believer.cli.options import AsJson

app = typer.Typer()


@app.command()
def serve(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="A model file or a shipped model's name, or NAME=MODEL."
        ),
    ],
    address: Annotated[str, Option(help="Where to listen. Port 0 picks one.")] = "127.0.0.1:50051",
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where models run.")] = "auto",
    threads: Annotated[int, Option(min=1, max=256, help="CPU threads for a batch.")] = 1,
    workers: Annotated[int, Option(min=1, max=256, help="Heavy batches that run at once.")] = 2,
    store: Annotated[
        str | None,
        Option(metavar="URL", envvar="BELIEVER_STORE", help="Keep sessions in this Redis."),
    ] = None,
    health_address: Annotated[
        str | None, Option(help="Also serve gRPC health here, without credentials.")
    ] = None,
    metrics_address: Annotated[
        str | None, Option(help="Serve Prometheus metrics here, over plain HTTP.")
    ] = None,
    watch_surprise: Annotated[
        bool, Option(help="Work out every step's surprise, and add it to the metrics.")
    ] = False,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate chain.")] = None,
    tls_key: TlsKey = None,
    tls_client_ca: Annotated[
        Path | None, Option(help="Require client certificates signed by these authorities.")
    ] = None,
    token_file: TokenFile = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Listen beyond loopback without TLS and authentication.")
    ] = False,
    idle_seconds: Annotated[
        float, Option(help="A session expires after this long without a step.")
    ] = 600.0,
    max_sessions: Annotated[int, Option(help="Live sessions.")] = 2**17,
    max_lanes: Annotated[int, Option(help="Live lanes in all sessions.")] = 2**20,
    max_session_lanes: Annotated[int, Option(help="Lanes in one session.")] = 2**17,
    max_streams: Annotated[int, Option(help="Open step streams.")] = 1024,
    max_message_mb: Annotated[float, Option(help="Size of a request.")] = 16.0,
    max_waiting_mb: Annotated[float, Option(help="Memory for all the steps in hand.")] = 256.0,
    max_stored_mb: Annotated[float, Option(help="Memory for all live sessions.")] = 768.0,
    max_stored_models: Annotated[int, Option(help="Model versions that sessions pin.")] = 16,
    reload_seconds: Annotated[
        float, Option(min=0, help="How often to look for changed model files. 0 is never.")
    ] = 1.0,
    drain_seconds: Annotated[
        float, Option(min=0, help="How long sessions in use may go on after SIGTERM.")
    ] = 10.0,
    verbose: Annotated[bool, Option("--verbose", help="Log every refused request.")] = False,
) -> None:
    """Serve models over gRPC."""
    from believer.deploy.server import lifecycle
    from believer.deploy.server.config import Limits, Security, ServerConfig

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("believer").setLevel(logging.DEBUG if verbose else logging.INFO)
    limits = Limits(
        idle_seconds=idle_seconds,
        max_sessions=max_sessions,
        max_lanes=max_lanes,
        max_session_lanes=max_session_lanes,
        max_streams=max_streams,
        max_message_mb=max_message_mb,
        max_waiting_mb=max_waiting_mb,
        max_stored_mb=max_stored_mb,
        max_stored_models=max_stored_models,
    )
    config = ServerConfig(
        models=tuple(models),
        address=address,
        health_address=health_address,
        metrics_address=metrics_address,
        watch_surprise=watch_surprise,
        device=device,
        threads=threads,
        workers=workers,
        store=store,
        reload_seconds=reload_seconds,
        drain_seconds=drain_seconds,
        limits=limits,
        security=Security(tls_cert, tls_key, tls_client_ca, token_file, insecure),
    )
    lifecycle.serve(config)


@app.command()
def bench(
    target: Target,
    streams: Annotated[int, Option(help="Sessions that step at the same time.")] = 1,
    lanes: Annotated[int, Option(help="Lanes in each session.")] = 1,
    seconds: Annotated[float, Option(help="How long to measure.")] = 5.0,
    as_json: AsJson = False,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    token_file: TokenFile = None,
) -> None:
    """Measure step latency and throughput, with random observations."""
    from believer.deploy.bench import bench as measure

    options = connect_options(tls, tls_ca, tls_cert, tls_key, token_file)
    result = measure(target, streams, lanes, seconds, **options)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        print(
            f"{streams} × {lanes} lanes: p50 {result.p50_us:,.0f} µs, p99 {result.p99_us:,.0f} µs, "
            f"{result.steps_per_second:,.0f} steps/s"
        )
