"""What the training benchmark runs."""

from dataclasses import dataclass

PEER = "RecurrentPPO"


@dataclass(frozen=True)
class Case:
    name: str
    task: str
    seeds: int
    episodes: int  # To score the exported model over.
    options: tuple[str, ...] = ()
    minutes: float | None = None
    learner: str = "believer"
    scoring: tuple[str, ...] = ()  # Options of the evaluation.


def _built_in(task: str, episodes: int, argument: str = "", seeds: int = 3) -> Case:
    options = ("--env-arg", argument) if argument else ()
    return Case(f"{task} {argument}".strip(), task, seeds, episodes, options)


PUBLIC = [
    "popgym:popgym-RepeatPreviousEasy-v0",
    "popgym:popgym-CountRecallEasy-v0",
    "popgym:popgym-NoisyPositionOnlyCartPoleMedium-v0",
    "popgym:popgym-PositionOnlyPendulumEasy-v0",
    "popgym:popgym-MineSweeperEasy-v0",
    "minigrid:MiniGrid-MemoryS7-v0",
    "minigrid:MiniGrid-MemoryS11-v0",
]

SUITES = {
    "sphinx": [_built_in("sphinx", 20_000, seeds=10)],
    "tasks": [
        *(_built_in("sphinx", 20_000, f"cost={cost}") for cost in (0, 0.1, 0.3)),
        _built_in("noisy-tv-sphinx", 20_000),
        _built_in("lying-sphinx", 50_000),
        _built_in("tiger", 200_000),
        *(_built_in("t-maze", 5000, f"length={length}") for length in (10, 50)),
        _built_in("tracking", 10_000, seeds=6),
        _built_in("cookie", 3000, seeds=2),
        _built_in("escape-room", 3000, seeds=2),
    ],
    "public": [
        Case(task.partition(":")[2], task, seeds, episodes, minutes=5, learner=learner)
        for task in PUBLIC
        for learner, seeds, episodes in (("believer", 2, 5000), (PEER, 1, 320))
    ],
    # For runs with both cores. The peer's is only long enough to give its rate.
    "speed": [
        Case(f"{task.partition(':')[2]} {minutes} min", task, 1, episodes, (), minutes, learner)
        for task in [*PUBLIC[:5], PUBLIC[-1]]
        for learner, minutes, episodes in (("believer", 2, 5000), (PEER, 0.3, 32))
    ],
    "paper": [
        Case(f"{task} paper", task, 1, 200, ("--preset", "paper"), minutes=1)
        for task in ("sphinx", "lying-sphinx", "noisy-tv-sphinx", "cookie", "escape-room")
    ],
}
