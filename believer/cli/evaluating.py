"""`believer evaluate`."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from believer.cli.connection import Target, Tls, TlsCa, TlsCert, TlsKey, TokenFile, connect_options
from believer.cli.options import AsJson, EnvArgs, parse_pairs

if TYPE_CHECKING:
    from believer.evaluate import Evaluation

app = typer.Typer()


@app.command()
def evaluate(
    target: Target,
    task: Annotated[
        str | None, typer.Option(help="The task to play. Default: the model's own.")
    ] = None,
    env_arg: EnvArgs = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many episodes to play.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the task and the agent.")] = 0,
    max_steps: Annotated[
        int | None,
        typer.Option(min=1, help="Cut episodes here. Default: 10,000, or the task's longer limit."),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="Also record one episode.")
    ] = None,
    as_json: AsJson = False,
    tls: Tls = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    token_file: TokenFile = None,
) -> None:
    """Play a model on a task, and print its mean return."""
    from believer import evaluate as evaluation
    from believer.deploy import open_target

    env_args = parse_pairs(env_arg)
    options = connect_options(tls, tls_ca, tls_cert, tls_key, token_file)
    # What an environment prints must not end up in the result.
    with contextlib.redirect_stdout(sys.stderr), open_target(target, **options) as agent:
        if record is not None:
            recorded = evaluation.record(agent, record, task, env_args=env_args, seed=seed)
            print(f"Recorded an episode with return {recorded:.4g} in {record}")
        result = evaluation.evaluate(
            agent, task, env_args=env_args, episodes=episodes, seed=seed, max_steps=max_steps
        )
    known = {key: value for key, value in dataclasses.asdict(result).items() if value is not None}
    print(json.dumps(known) if as_json else _for_people(result))


def _for_people(result: "Evaluation") -> str:
    best = "" if result.best_return is None else f" (best possible {result.best_return:.3f})"
    lines = [
        f"{result.task}, {result.episodes:,} episodes",
        f"return   {result.mean_return:.3f} ± {result.stderr:.3f}{best}",
        f"length   {result.mean_length:.1f} steps",
    ]
    if result.success_rate is not None:
        lines.append(f"success  {result.success_rate:.1%}")
    if result.episodes_cut:
        lines.append(
            f"{result.episodes_cut:,} episodes had not ended after {result.max_steps:,} steps and "
            "were cut there; see --max-steps"
        )
    return "\n".join(lines)
