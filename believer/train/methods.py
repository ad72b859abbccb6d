"""A method is data: a memory, what the actor and the critic see, and the objectives that train it.

Every actor also sees the current observation, and none sees the state.
"""

from dataclasses import dataclass
from typing import Literal

MethodName = Literal[
    "believer",
    "recurrent",
    "asymmetric",
    "unbiased-asymmetric",
    "sequential-vae",
    "frame-stack",
    "memoryless",
]
ObjectiveName = Literal["guidance", "ppo", "replay", "statistics", "code", "belief", "prediction"]


@dataclass(frozen=True)
class Method:
    memory: Literal["gru", "frames", "none"]
    actor_sees: Literal["belief", "latent", "memory"]  # Only the last lets returns train it.
    critic_sees: tuple[Literal["history", "code", "state"], ...]  # History: the actor's inputs.
    objectives: tuple[ObjectiveName, ...] = ("ppo", "statistics")  # In order, for each rollout.

    @property
    def needs_state(self) -> bool:
        return "code" in self.objectives or "state" in self.critic_sees

    def objectives_under(self, algorithm: Literal["ppo", "replay"]) -> tuple[ObjectiveName, ...]:
        """Guidance acts on a fresh rollout, so it is PPO's alone."""
        if algorithm == "ppo":
            return self.objectives
        return ("replay", *(name for name in self.objectives if name not in ("guidance", "ppo")))


METHODS: dict[MethodName, Method] = {
    "believer": Method(
        "gru", "belief", ("history", "code"), ("guidance", "ppo", "statistics", "code", "belief")
    ),
    "recurrent": Method("gru", "memory", ("history",)),
    "asymmetric": Method("gru", "memory", ("state",)),
    "unbiased-asymmetric": Method("gru", "memory", ("history", "state")),
    "sequential-vae": Method("gru", "latent", ("history",), ("ppo", "statistics", "prediction")),
    "frame-stack": Method("frames", "memory", ("history",)),
    "memoryless": Method("none", "memory", ("history",)),
}
