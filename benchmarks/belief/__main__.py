"""`python -m benchmarks.belief TARGET...` measures the estimate and the surprise."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

from believer.deploy import load
from believer.deploy.model import Model
from believer.envs import open_simulator, short_name
from believer.tables import markdown
from believer.train import Run, export
from benchmarks.belief import cost, faults, ordinary

HEADINGS = {
    "estimate": ["From Bayes", "Error ÷ Kalman's", "90% intervals hold"],
    "surprise": ["Over 0.99", "If most likely", *faults.FAULTS],
    "cost": ["Lanes", "Model without them", "Not asking", "Asking"],
}


def main(
    targets: Annotated[list[Path], Argument(help="Run folders or model files.")],
    task: Annotated[str | None, Option(help="For model files of a task not built in.")] = None,
    table: Annotated[list[str] | None, Option(help=f"Of {', '.join(HEADINGS)}.")] = None,
    lanes: Annotated[int, Option(min=1)] = 128,
    steps: Annotated[int, Option(min=1, help="Of ordinary play.")] = 1000,
    seconds: Annotated[float, Option(help="For each timing.")] = 2,
    seed: int = 1,
) -> None:
    rows: dict[str, list[list[str]]] = {name: [] for name in table or HEADINGS}
    for target in targets:
        with tempfile.TemporaryDirectory() as folder:
            config = Run.open(target).config if target.is_dir() else None
            file = export(target, Path(folder, "model.onnx")) if config else target
            agent, model = load(file), Model.read(file)
        if "cost" in rows:
            without = cost.without_them(Run.open(target)) if config else model.acting
            for count in cost.LANES:
                bare, *others = cost.step_seconds(without, model, count, seconds)
                more = [f"{other / bare - 1:+.1%}" for other in others]
                rows["cost"].append([target.stem, str(count), f"{1e6 * bare:.1f} µs", *more])
        if rows.keys() == {"cost"}:
            continue
        if not (name := config.task if config else task or short_name(agent.spec.task)):
            raise typer.BadParameter(f"{target} is not of a built-in task, so give --task")
        arguments = (config or agent.spec).env_args
        state = config.state if config else agent.spec.config.get("state")
        with open_simulator(name, lanes, env_args=arguments, state=state, workers=0) as simulator:
            usual = ordinary.play(agent, simulator, steps, seed)
            if "estimate" in rows:
                distance = "" if usual.bayes_distance is None else f"{usual.bayes_distance:.3f}"
                spans = _span(usual.kalman_ratios, ".3f"), _span(usual.coverages, ".1%")
                rows["estimate"].append([target.stem, distance, *spans])
            if "surprise" in rows and usual.alarms is not None:
                decisive = ordinary.play(agent, simulator, steps, seed, most_likely=True)
                cells = [f"{each.alarms:.2%}" for each in (usual, decisive)]
                areas = [""] * len(faults.FAULTS)
                if agent.spec.action.kind == "box" and "float" in agent.spec.observation[0].dtype:
                    found = faults.detection(agent, simulator, usual.sensor_spreads, seed + 1)
                    areas = [f"{area:.2f}" for area in found]
                rows["surprise"].append([target.stem, *cells, *areas])
    for name, own in rows.items():
        print(markdown(["Target", *HEADINGS[name]], own), end="\n\n")


def _span(values: np.ndarray, form: str) -> str:
    ends = (values.min(), values.max()) if len(values) else ()
    return " to ".join(dict.fromkeys(format(end, form) for end in ends))


if __name__ == "__main__":
    typer.run(main)
