"""`export`: from a run folder to a model file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime

from believer.deploy.errors import ModelError
from believer.deploy.model import Model as Runtime
from believer.errors import BelieverError
from believer.files import write_atomically
from believer.spec import METADATA_KEY, Interface, ModelSpec
from believer.train.calibration.fitting import Calibration
from believer.train.data.experience import Experience
from believer.train.exporting.graphs import ExportError, Runner, Wiring
from believer.train.run.folder import Run, Which
from believer.train.run.process import threads
from believer.train.run.scores import Scores, lead

PARTS = ("remember", "believe", "act")


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    split: bool = False,
    checkpoint: Which = "best",
) -> Path:
    """Write a run's agent to the ONNX file `out`, once it has been shown to agree with torch.

    With `split`, its three parts go beside it, as `NAME.remember.onnx` and so on.
    """
    opened, out = Run.open(Path(run)), Path(out)
    if out.suffix != ".onnx":
        raise BelieverError(f"the model's name must end in .onnx, which {out} does not")
    saved = opened.load(checkpoint)
    agent, episodes = saved.build(opened.config).agent, opened.load_episodes("episodes").experience
    wiring = Wiring(agent, Calibration.from_named(agent, saved.tensors))
    with threads(1):
        files = {out: compile_agent(wiring, episodes, saved.header.scores)}
        if split:
            parts = _compile_parts(wiring, episodes)
            files |= {out.with_suffix(f".{name}.onnx"): part for name, part in parts.items()}
    for path, content in files.items():
        write_atomically(path, content)
    return out


def compile_agent(wiring: Wiring, episodes: Experience, scores: Scores) -> bytes:
    from believer.train.exporting.ends import join_memories  # Training need not wait for onnx.
    from believer.train.exporting.folding import fold

    graph = fold(wiring.trace("whole", episodes))
    if wiring.surprise:
        join_memories(graph)
    graph.metadata_props.add(key=METADATA_KEY, value=_spec(wiring, scores).model_dump_json())
    content = graph.SerializeToString()
    try:
        runtime = Runtime(content)
    except ModelError as error:
        raise ExportError(f"onnxruntime cannot run the exported agent: {error}") from error
    wiring.check(runtime.run, episodes)
    return content


def _compile_parts(wiring: Wiring, episodes: Experience) -> dict[str, bytes]:
    if not wiring.agent.history.memory_size:
        raise BelieverError("a memoryless agent has only one part; leave out --split")
    parts = {name: wiring.trace(name, episodes).SerializeToString() for name in PARTS}
    wiring.check(in_a_row(parts.values()), episodes)
    return parts


def in_a_row(parts: Iterable[bytes]) -> Runner:
    """Run graphs one after another. Each may read any input, or any earlier graph's output."""
    providers = ["CPUExecutionProvider"]
    sessions = [onnxruntime.InferenceSession(part, providers=providers) for part in parts]

    def run(named: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        results: dict[str, np.ndarray] = {}
        for session in sessions:
            feeds = {node.name: (named | results)[node.name] for node in session.get_inputs()}
            names = [node.name for node in session.get_outputs()]
            results |= zip(names, session.run(names, feeds), strict=True)
        return results

    return run


def _spec(wiring: Wiring, scores: Scores) -> ModelSpec:
    agent = wiring.agent
    better: Literal["sampling", "most_likely"] | None = None
    if scores.earned and scores.most_likely:
        better = "most_likely" if lead(scores.most_likely, scores.earned) > 0 else "sampling"
    return ModelSpec(
        **{name: getattr(agent.blueprint, name) for name in Interface.model_fields},
        memory_size=wiring.memory_size,
        noise_size=agent.noise_size,
        action_noise_size=agent.actions.noise_size,
        code_size=agent.code_size,
        state=tuple(wiring.readout.parts) if wiring.readout else (),
        surprise_memory_size=wiring.surprise_size,
        task=agent.config.task,
        env_args=agent.config.env_args,
        config=agent.config.model_dump(exclude={"ray"}),  # A model travels, and names no host.
        score=scores.earned,
        most_likely_score=scores.most_likely,
        better=better,
    )
