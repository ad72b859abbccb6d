"""What the training benchmark runs."""

from dataclasses import dataclass

from benchmarks.commands import RELEASE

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

HALVED = {"sphinx": 20_000, "lying-sphinx": 50_000, "cookie": 3000, "escape-room": 3000}

SUITES = {
    "sphinx": [_built_in("sphinx", 20_000, seeds=10)],
    "tasks": [
        *(_built_in("sphinx", 20_000, f"cost={cost}") for cost in (0, 0.1, 0.3)),
        _built_in("noisy-tv-sphinx", 20_000),
        _built_in("lying-sphinx", 50_000, seeds=12),
        _built_in("tiger", 200_000),
        *(_built_in("t-maze", 5000, f"length={length}") for length in (10, 50)),
        _built_in("tracking", 10_000, seeds=12),
        _built_in("cookie", 3000, seeds=2),
        _built_in("escape-room", 3000, seeds=2),
    ],
    # Ours have a tenth of the peer's time.
    "public": [
        Case(task.partition(":")[2], task, seeds, episodes, (), minutes, learner)
        for task in PUBLIC
        for learner, minutes, seeds, episodes in (("believer", 0.5, 2, 5000), (PEER, 5, 1, 320))
    ],
    "release": [
        Case(f"{task}{name}", task, 1, episodes, options, learner=learner)
        for name, options in (("", ()), (" in float32", ("--set", "bfloat16=false")))
        for task, episodes in HALVED.items()
        for learner in (RELEASE, "believer")
    ],
    "paper": [
        Case(f"{task} paper", task, 1, 200, ("--preset", "paper"), minutes=1)
        for task in ("sphinx", "lying-sphinx", "noisy-tv-sphinx", "cookie", "escape-room")
    ],
}
