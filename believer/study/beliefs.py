"""A run's beliefs on its stored episodes, laid out on a plane."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from believer.envs import short_name
from believer.spec import Field
from believer.study.charts import data_uri
from believer.train.agent.belief import CodeBelief
from believer.train.agent.readings import image_axis
from believer.train.data.episodes import Episodes
from believer.train.diagnose.diagnostics import beliefs_of
from believer.train.networks.bundle import Networks

POINTS = 500
MAX_STEPS, MAX_NUMBERS, MAX_PICTURE_BYTES = 200, 400, 1_500_000
TOLD = 0.6  # An exact belief this sure of one state has been told something.
MAX_GROUPS = 5


@dataclass
class Plane:
    """Beliefs and true codes at [T * B] frames, on the code's first two principal axes."""

    belief: CodeBelief
    samples: Tensor  # [N, K, 2]
    deviation: Tensor  # [N, 2] around each sample
    codes: Tensor  # [N, 2]

    @classmethod
    @torch.no_grad()
    def of(cls, networks: Networks, episodes: Episodes) -> Plane:
        belief = beliefs_of(networks.agent, episodes.experience)
        code = networks.representation.code(episodes.experience.flatten().state)
        centre = code.mean(0)
        axes = torch.linalg.eigh((code - centre).T @ (code - centre)).eigenvectors.flip(1)
        axes = torch.nn.functional.pad(axes, (0, 1))[:, :2]  # A code may have one dimension.
        variance = belief.variance + networks.agent.config.belief.std_floor**2
        deviation = (variance @ axes.square()).sqrt()
        return cls(belief, (belief.samples - centre) @ axes, deviation, (code - centre) @ axes)

    def cloud(self) -> np.ndarray:
        return self.codes[:: max(1, len(self.codes) // POINTS)].numpy()

    def draw(self, rows: Tensor) -> np.ndarray:
        """Samples of the beliefs at `rows`, [POINTS, 2]."""
        generator = torch.Generator().manual_seed(0)
        rows = rows[torch.randint(len(rows), (POINTS,), generator=generator)]
        latent = torch.multinomial(self.belief.weights[rows], 1, generator=generator)[:, 0]
        jitter = self.deviation[rows] * torch.randn(POINTS, 2, generator=generator)
        return (self.samples[rows, latent] + jitter).numpy()


def by_knowledge(plane: Plane, episodes: Episodes) -> dict[str, np.ndarray]:
    """Belief samples, grouped by what the exact belief knows, or else by the belief's spread."""
    exact, groups = episodes.exact, {}
    if "owner" in exact:
        rows, chances = episodes.exact_rows(), episodes.by_frame(exact["probabilities"])
        told = torch.tensor([int(p.argmax()) if p.max() > TOLD else -1 for p in chances])
        for state in told.unique()[:MAX_GROUPS].tolist():
            groups[f"told: state {state}" if state >= 0 else "not told"] = rows[told == state]
    else:
        order = plane.belief.moments()[1].square().sum(1).argsort(descending=True)
        groups = dict(
            zip(("least sure", "between", "most sure"), order.tensor_split(3), strict=True)
        )
    return {label: plane.draw(rows) for label, rows in groups.items() if len(rows)}


def episode(networks: Networks, episodes: Episodes, plane: Plane | None) -> dict[str, Any]:
    """The first lane's first episode, as the page's script reads it."""
    played, blueprint = episodes.experience, networks.agent.blueprint
    task, steps, size = short_name(networks.agent.config.task), [], 0
    for step in range(min(len(played.first), MAX_STEPS)):
        frame = played.map(lambda tensor, step=step: tensor[step, 0])
        shown: dict[str, Any] = {
            "observation": _panel(task, blueprint.observation, frame.observation),
            "state": _panel(task, blueprint.state, frame.state),
            "action": _numbers(frame.action.numpy()),
            "reward": f"{frame.reward.item():.4g}",
        }
        if plane:
            row = step * played.first.shape[1]
            shown["code"] = _rounded(plane.codes[row])
            shown["samples"] = _rounded(plane.samples[row])
            shown["weights"] = _rounded(plane.belief.weights[row])
        steps.append(shown)
        size += len(str(shown))
        if frame.terminated or frame.truncated or size > MAX_PICTURE_BYTES:
            break
    return {"steps": steps, "cloud": _rounded(torch.from_numpy(plane.cloud())) if plane else []}


def _rounded(tensor: Tensor) -> Any:
    return tensor.double().round(decimals=3).tolist()


def _panel(
    task: str | None, fields: tuple[Field, ...], values: list[Tensor]
) -> list[dict[str, str]]:
    parts = []
    for field, value in zip(fields, values, strict=True):
        name, image = ".".join(map(str, field.path)), _picture(task, field, value.numpy())
        if image is None:
            parts.append({"name": name, "text": _numbers(value.numpy())})
        else:
            png = io.BytesIO()
            image.thumbnail((192, 192))
            image.save(png, "png")
            parts.append({"name": name, "image": data_uri(png.getvalue())})
    return parts


def _picture(task: str | None, field: Field, value: np.ndarray) -> Image.Image | None:
    if (axis := image_axis(field)) is not None:
        pixels = np.moveaxis(value, (axis, axis + 1), (0, 1)).astype(np.float64)
        pixels = pixels.reshape(*pixels.shape[:2], -1) - min(pixels.min(), 0)
        pixels = (255 * pixels / (pixels.max() or 1)).astype(np.uint8)
        return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., -1])
    if task and value.ndim == 3:
        from believer.envs.tasks.pictures import draw_grid  # minigrid is slow to import.

        return draw_grid(task, value)
    return None


def _numbers(value: np.ndarray) -> str:
    if value.ndim == 3 and value.shape[2] < value.shape[0]:
        value = value.transpose(2, 1, 0)  # A grid, indexed [x, y, channel].
    return np.array2string(value, 60, 3, suppress_small=True, threshold=MAX_NUMBERS)
