"""Short trainings on random play that show which memories a task needs."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from believer.train.agent.encoders import MLP
from believer.train.agent.features import MIN_CATEGORY_STD
from believer.train.config.schema import Choice
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay
from believer.train.objectives import Shared
from believer.train.objectives.belief import FORESIGHT_WEIGHTS, BeliefObjective
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.reading import HistoryReader

# Given a trial's number of updates, this gives its progress from 0 to 1 before each.
Schedule = Callable[[int], Iterator[float]]

REACHES, LONGEST_WINDOW, WINDOW_FRAMES = (32, 384), 256, 2048
ATTENTION_UPDATES, PROBE_UPDATES = 100, 200
ATTENTION_GAIN, HISTORY_GAIN, LITTLE_LEFT = 0.05, 0.1, 0.2  # Of a variance.
SIGNIFICANT = 4  # Standard errors.
MEASURED_FRAMES = 16_384
MOST_PREDICTED = 256  # Of the observation's features.


def with_attention(longest_episode: int) -> dict[str, int]:
    """A window has to span what is written and what reads it, or neither learns."""
    reach = min(max(-(-longest_episode // 32) * 32, REACHES[0]), REACHES[1])
    window = min(reach, LONGEST_WINDOW)
    return {
        "belief.attention": reach,
        "belief.window": window,
        "belief.sequences": WINDOW_FRAMES // window,
    }


def _belief_errors(shared: Shared, schedule: Schedule) -> Tensor:
    """What is left unexplained of the state and the reward, after a short pretraining."""
    objective, sources = BeliefObjective(shared), shared.sources
    assert sources.held_out is not None
    objective.weights |= {"reconstruction": 0, "kl": 0, "mean": 0}  # There is no code yet.
    if "foresight" in objective.weights:  # Alike for both, or attention would win by its weight.
        objective.weights["foresight"] = objective.settings.foresight * max(FORESIGHT_WEIGHTS)
    for progress in schedule(ATTENTION_UPDATES):
        objective.update(sources.played, objective.settings.rate * shared.decay(progress))
    return objective.errors(sources.held_out)[1:]


def attention_gain(without: Shared, with_it: Shared, schedule: Schedule) -> float | None:
    """The larger share, of the state's variance or the reward's, that attention adds.

    None where a GRU alone leaves too little to repay what attention costs.
    """
    alone = _belief_errors(without, schedule).clamp(max=1)
    if alone.max() < LITTLE_LEFT:
        return None
    return (alone - _belief_errors(with_it, schedule)).max().item()


class _Probe(nn.Module):
    """Predicts what a step brings from the state, with the history and without it."""

    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.agent, self.representation = shared.networks.agent, shared.networks.representation
        agent, code = self.agent, self.representation
        known = code.read_state.size + code.read_observation.size + agent.actions.feature_size
        outputs = 2 + min(agent.features.size, MOST_PREDICTED)
        self.blind = MLP(known, [128, 128], outputs, gain=0.1)
        self.informed = MLP(known + agent.history.context_size, [128, 128], outputs, gain=0.1)
        self.to(shared.generator.device)
        played = shared.sources.played
        # Whole lanes, since the first steps of many would all be the starts of episodes.
        lanes = min(max(MEASURED_FRAMES * played.lanes // len(played), 1), played.lanes)
        frames = played.since(played.start, lanes)
        outcomes, counted = self._outcomes(frames.flatten(), lanes)
        self.mean = (outcomes * counted).sum(0) / counted.sum(0).clamp_min(1)
        variance = ((outcomes - self.mean).square() * counted).sum(0) / counted.sum(0).clamp_min(1)
        self.scale = torch.where(variance > 0, variance.rsqrt(), 0)
        # A rare event is not blown up: a small network times those better by counting steps.
        events = torch.arange(outputs, device=variance.device) >= 2 + agent.features.counts.scalars
        events[1] = True
        self.scale[events] = self.scale[events].clamp(max=1 / MIN_CATEGORY_STD)

    def _outcomes(self, batch: Experience, lanes: int) -> tuple[Tensor, Tensor]:
        """The reward, the ending and the observation's change, and which of them are known."""
        seen = self.agent.features.raw(batch.observation)[:, :MOST_PREDICTED]
        brought = torch.stack([batch.reward, batch.terminated.float()], 1)[:-lanes]
        outcomes = torch.cat([brought, seen[lanes:] - seen[:-lanes]], 1)
        counted = batch.counted[:-lanes, None].expand_as(outcomes).clone()
        counted[:, 2:] &= (~batch.ended[:-lanes] & ~batch.first[lanes:])[:, None]
        return outcomes, counted

    def forward(self, batch: Experience, context: Tensor, shape: torch.Size) -> Tensor:
        """Squared errors in standard units, [blind and informed, N, outcomes]."""
        code, lanes = self.representation, shape[1]
        parts = [code.read_state(batch.state), code.read_observation(batch.observation)]
        known = torch.cat([*parts, self.agent.actions.features(batch.action)], 1)
        guesses = torch.stack([self.blind(known), self.informed(torch.cat([known, context], 1))])
        outcomes, counted = self._outcomes(batch, lanes)
        return (guesses[:, :-lanes] - (outcomes - self.mean) * self.scale).square() * counted


def history_gain(shared: Shared, schedule: Schedule) -> float:
    """The largest share of an outcome's variance that history explains and the state does not."""
    probe, config, sources = _Probe(shared), shared.networks.config, shared.sources
    reader, optimiser = (
        HistoryReader(probe.agent, shared.generator),
        Optimiser(probe.parameters(), config),
    )
    for progress in schedule(PROBE_UPDATES):
        with optimiser.precision:
            errors = probe(*reader.read(sources.played)).mean((0, 1))
        # The reward and the ending together count as much as the whole observation.
        loss = errors[:2].sum() + errors[2:].sum() / max(len(errors) / 2 - 1, 1)
        optimiser.step({"loss": loss}, {"loss": 1}, config.belief.rate * shared.decay(progress))
    return _measured_gain(probe, reader, sources.held_out)


@torch.no_grad()
def _measured_gain(probe: _Probe, reader: HistoryReader, held_out: Replay | None) -> float:
    assert held_out is not None
    blind, informed = torch.cat([probe(*read) for read in reader.read_afresh(held_out)], 1)
    gains = blind - informed
    # Windows may overlap, so there are no more independent frames than the replay has.
    stderr = gains.std(0) / min(len(gains), len(held_out)) ** 0.5
    sure = gains.mean(0) > SIGNIFICANT * stderr
    return (gains.mean(0) * sure).max().item()


def choose_own_memory(gain: float | None) -> Choice:
    """`gain` is the history's, or None where the state hides nothing."""
    if gain is None:
        reason = "The state holds no more than the observation, so returns train a memory too"
    elif gain > HISTORY_GAIN:
        reason = (
            f"The state seems incomplete: history explains {min(gain, 1):.0%} more of what "
            "follows. So returns train a memory too, though a fuller state would learn faster"
        )
    else:
        reason = "History tells no more of what follows than the state does"
    return Choice(reason, {"policy.own_memory": gain is None or gain > HISTORY_GAIN})
