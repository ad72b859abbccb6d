"""`believer evaluate`."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from believer.cli.connection import Tls, TlsCa, TlsCert, TlsKey, TokenFile, connect_options
from believer.cli.options import AsJson, EnvArgs, parse_pairs

if TYPE_CHECKING:
    from believer.evaluate import Evaluation

app = typer.Typer()


@app.command()
def evaluate(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...",
            help="Model files, shipped models' names, run folders or grpc://host:port[/model].",
        ),
    ],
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
    most_likely: Annotated[
        bool, typer.Option("--most-likely", help="Take the most likely actions, not samples.")
    ] = False,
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
    """Play models on a task, and print their mean returns. Several play the same episodes."""
    from believer import evaluate as evaluation
    from believer.evaluate.targets import opened

    options = connect_options(tls, tls_ca, tls_cert, tls_key, token_file)
    how: dict[str, Any] = {
        "env_args": parse_pairs(env_arg),
        "seed": seed,
        "most_likely": most_likely,
    }
    # What an environment prints must not end up in the result.
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
        agents = [stack.enter_context(opened(target, **options)) for target in targets]
        if record is not None:
            recorded = evaluation.record(agents[0], record, task, **how)
            print(f"Recorded an episode with return {recorded:.4g} in {record}")
        scored = evaluation.evaluate(
            tuple(agents), task, episodes=episodes, max_steps=max_steps, **how
        )
    results = [dataclasses.replace(r, target=name) for r, name in zip(scored, targets, strict=True)]
    if as_json:
        known = [{k: v for k, v in dataclasses.asdict(r).items() if v is not None} for r in results]
        print(json.dumps(known if len(known) > 1 else known[0]))
        return
    print(f"{results[0].task}, {episodes:,} episodes")
    for result in results:
        print(f"\n{result.target}\n" * (len(results) > 1) + _for_people(result, targets[0]))


def _for_people(result: Evaluation, first: str) -> str:
    best = "" if result.best_return is None else f" (best possible {result.best_return:.3f})"
    lines = [
        f"return   {result.mean_return:.3f} ± {result.stderr:.3f}{best}",
        f"length   {result.mean_length:.1f} steps",
    ]
    if result.difference is not None:
        lines.append(
            f"paired   {result.difference:+.3f} ± {result.difference_stderr:.3f} on {first}"
        )
    if result.success_rate is not None:
        lines.append(f"success  {result.success_rate:.1%}")
    lines += [f"info     {name}: {mean:.4g}" for name, mean in result.info.items()]
    if result.episodes_cut:
        lines.append(
            f"{result.episodes_cut:,} episodes had not ended after {result.max_steps:,} steps and "
            f"were cut there, at {result.reward_per_step:.4g} a step; see --max-steps"
        )
    return "\n".join(lines)
