"""`believer train` and `believer export`."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from believer.cli.options import EnvArgs, parse_pairs
from believer.command import collect_garbage_rarely

app = typer.Typer()


def _text(metavar: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=help)


@app.command()
def train(
    task: Annotated[
        str, typer.Argument(help="A short name, a Gymnasium id, module:Id or file.py:callable.")
    ],
    out: Annotated[Path, _text("RUN", "The run folder to create.")],
    seed: Annotated[int | None, _text("N", "Default: 0.")] = None,
    frames: Annotated[int | None, _text("N", "Environment steps, pretraining included.")] = None,
    minutes: Annotated[float | None, _text("M", "Wall time for the whole run.")] = None,
    target: Annotated[
        float | None, _text("RETURN", "Stop once fresh episodes confirm this return.")
    ] = None,
    method: Annotated[
        str | None, _text("NAME", "believer (default), or a baseline: see docs/judging.md.")
    ] = None,
    algorithm: Annotated[
        str | None, _text("NAME", "ppo, or replay for a slow simulator. Default: chosen.")
    ] = None,
    preset: Annotated[str | None, _text("NAME", "fast (default) or paper.")] = None,
    config: Annotated[Path | None, _text("FILE.toml", "Settings.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting, as in policy.rate=0.002."),
    ] = None,
    env_arg: EnvArgs = None,
    state: Annotated[str | None, _text("SOURCE", "Where the state is: info:KEY, obs:KEY.")] = None,
    data: Annotated[str | None, _text("DATASET", "Pretrain on a Minari dataset.")] = None,
    init: Annotated[str | None, _text("RUN", "Start from an earlier run's weights.")] = None,
    encoder: Annotated[str | None, _text("file.py:callable", "Your observation encoder.")] = None,
    device: Annotated[str | None, _text("NAME", "auto (default), cpu or cuda.")] = None,
    ray: Annotated[str | None, _text("ADDRESS", "Play on this Ray cluster.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in RUN.")] = False,
) -> None:
    """Train an agent, using the simulator's privileged state."""
    started = time.monotonic()
    settings, env_args = parse_pairs(overrides), parse_pairs(env_arg)
    collect_garbage_rarely()
    from believer import train as training

    # What an environment prints must not end up in the result.
    with contextlib.redirect_stdout(sys.stderr):
        run = training.train(
            task,
            out,
            config=config,
            overrides=settings,
            resume=resume,
            started=started,
            seed=seed,
            frames=frames,
            minutes=minutes,
            target=target,
            method=method,
            algorithm=algorithm,
            preset=preset,
            env_args=env_args,
            state=state,
            data=data,
            init=init,
            encoder=encoder,
            device=device,
            ray=ray,
        )
    last = run.load("last").header.counters
    print(f"Trained for {last.frames:,} frames in {last.seconds:.1f} s: {out}")
    print(run.examine()[1])


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    out: Annotated[Path, _text("MODEL.onnx", "The model file to write.")],
    split: Annotated[
        bool, typer.Option("--split", help="Also write the three parts as separate graphs.")
    ] = False,
    last: Annotated[
        bool, typer.Option("--last", help="Export the last checkpoint, not the best.")
    ] = False,
) -> None:
    """Write a run's agent to ONNX, after checking it against torch."""
    collect_garbage_rarely()
    from believer import train as training

    print(training.export(run, out, split=split, checkpoint="last" if last else "best"))
