"""A method is a choice of memory, of what trains it, and of what the critic sees.

Every actor sees the current observation and the memory's summary, and never the state.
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


@dataclass(frozen=True)
class Method:
    memory: Literal["gru", "frames"] | None
    learns_from: Literal["states", "observations", "returns"]  # What trains the memory.
    critic_sees_history: bool = True  # The actor's inputs.
    critic_sees: Literal["code", "state"] | None = None

    @property
    def needs_state(self) -> bool:
        return self.learns_from == "states" or self.critic_sees is not None

    @property
    def pretrains(self) -> bool:
        return self.learns_from != "returns"


METHODS: dict[MethodName, Method] = {
    "believer": Method("gru", "states", critic_sees="code"),
    "recurrent": Method("gru", "returns"),
    "asymmetric": Method("gru", "returns", critic_sees_history=False, critic_sees="state"),
    "unbiased-asymmetric": Method("gru", "returns", critic_sees="state"),
    "sequential-vae": Method("gru", "observations"),
    "frame-stack": Method("frames", "returns"),
    "memoryless": Method(None, "returns"),
}
