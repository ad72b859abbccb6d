"""Played frames as the surprise meets them, with all steps at once where it can take them so."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from believer.train.agent.network import AgentNetwork
from believer.train.agent.surprise import Surprise, Trace, stillness
from believer.train.data.experience import Experience

SETTLING = 32  # Steps, for a memory that begins in the middle of an episode.
CHUNK = 2048  # Frames.


def remembered(agent: AgentNetwork, played: Experience) -> Iterator[tuple[Tensor, Tensor]]:
    """At each step of `played` [T, B], the memory before it and the history's context."""
    memory = torch.zeros(played.first.shape[1], agent.memory_size)
    for step, first in enumerate(played.first):
        given = ([part[step] for part in played.observation], played.previous_action[step])
        before, (context, memory) = memory, agent.remember(*given, first, memory)
        yield before, context[:, : agent.history.context_size]


class Lesson:
    """`played` [T, B], flattened. Only its `rows` are to be learned from or measured."""

    @torch.no_grad()
    def __init__(self, agent: AgentNetwork, surprise: Surprise, played: Experience) -> None:
        self.surprise, self.shape, self.frames = surprise, played.first.shape, played.flatten()
        steps, recalled = self.shape[0], surprise.recalled
        pairs = ((memory[:, :recalled].clone(), c) for memory, c in remembered(agent, played))
        self.acting, self.context = map(torch.cat, zip(*pairs, strict=True))
        self.action = agent.actions.features(self.frames.previous_action)
        sensed = (surprise.senses.raw(self.observed(rows)) for rows in self.chunks())
        raw, signs = zip(*((raw, signs.bool()) for raw, signs in sensed), strict=True)
        self.raw, self.signs = torch.cat(raw), torch.cat(signs)
        settled = (played.first.cumsum(0) > 0) | (torch.arange(steps) >= SETTLING)[:, None]
        self.usable = self.frames.instructive & settled.flatten()
        self.rows = self.usable.nonzero()[:, 0]

    def chunks(self) -> tuple[Tensor, ...]:
        return torch.arange(self.shape.numel()).split(CHUNK)

    def observed(self, rows: Tensor) -> list[Tensor]:
        return [part[rows] for part in self.frames.observation]

    @torch.no_grad()
    def follow(self) -> None:
        """Find the trace after each frame, but for its sketch. The senses must be fitted."""
        surprise, blank = self.surprise, torch.zeros(self.shape[1], sum(self.surprise.trace_sizes))
        trace, traces = Trace(*blank.split(surprise.trace_sizes, 1)), []
        columns = (surprise.senses.standardise(self.raw), self.action, self.frames.first[:, None])
        steps = zip(*(column.split(self.shape[1]) for column in columns), strict=True)
        for readings, action, first in steps:
            trace = Trace(*(part.masked_fill(first, 0) for part in trace))
            traces.append(trace := surprise.follow(trace, readings, blank[:, :0], action))
        self.after = Trace(*map(torch.cat, zip(*traces, strict=True)))

    def inputs(self, rows: Tensor) -> Tensor:
        earlier = rows - self.shape[1]  # At the start this wraps, to frames that are never read.
        trace = Trace(*(part[earlier] for part in self.after))
        trace = trace._replace(sketch=self.surprise.sketch(self.signs[earlier].float()))
        given = (self.action[rows], self.frames.first[rows], self.acting[rows])
        return self.surprise.inputs(trace, *given)

    def loss(self, rows: Tensor) -> Tensor:
        """The forecast's negative log-likelihood."""
        surprise, change = self.surprise, self.after.change[rows]
        forecast, still = surprise.forecast(self.inputs(rows)), stillness(change)
        log_spread = forecast.log_spread.clamp(-6, 6)
        errors = (change * surprise.error_scale - forecast.change) / log_spread.exp()
        # Student's t with 8 degrees of freedom, so that a rare jolt does not widen every spread.
        moving = 4.5 * (errors.square() / 8).log1p() + log_spread
        log_loss = functional.binary_cross_entropy_with_logits
        repeating = log_loss(forecast.still_logits, still, reduction="none")
        of_readings = ((1 - still) * moving + repeating).sum(1) * ~self.frames.first[rows]
        of_signs = log_loss(forecast.sign_logits, self.signs[rows].float(), reduction="none")
        return (of_readings + of_signs.sum(1)).mean()

    @torch.no_grad()
    def running_means(self) -> Tensor:
        """At each usable frame, one lane after another."""
        surprise, first, pieces = self.surprise, self.frames.first, []
        for rows in self.chunks():
            after = Trace(*(part[rows] for part in self.after))
            forecast = surprise.forecast(self.inputs(rows))
            pieces.append(surprise.weigh(forecast, after, self.signs[rows].float(), first[rows]))
        evidence = torch.cat(pieces) * self.usable[:, None]
        means = (evidence * surprise.rates).unflatten(0, self.shape)
        kept = ((1 - surprise.rates) * ~first[:, None]).unflatten(0, self.shape)
        for step in range(1, len(means)):
            means[step].addcmul_(means[step - 1], kept[step])
        return means.transpose(0, 1)[self.usable.view(self.shape).T]
