"""Reads a run folder of an earlier format version as one of today's."""

from typing import Any

from torch import Tensor

_COUNTERS = (
    "phase",
    "updates",
    "frames",
    "seconds",
    "phase_began",
    "policy_began",
    "episode_steps",
)
_TENSOR_NAMES = {
    "model.agent.vae.": "model.agent.inference.",
    "model.agent.latent.": "model.agent.inference.",
}


def description_from_1(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json, in which `inputs.standardise` also stood for four other settings."""
    config = stored["config"]
    standardise = config["inputs"]["standardise"]
    config["inputs"] |= {"one_hot_actions": standardise, "adaptation": 0.05 * standardise}
    config["inputs"] |= {"no_bound": 1e9, "many_choices": 0}
    config["representation"]["standardise_rewards"] = standardise
    config["policy"]["joint_actions"] = 64 * standardise
    del config["representation"]["kl_ramp"]
    del config["policy"]["divergence"], config["policy"]["advantage_floor"]
    config["policy"] |= {"exploration": 0}
    config["belief"] |= {"state": 0, "foresight": 0, "rehearsal": 0}
    return {"automatic": config.pop("automatic"), "chosen": {}, "config": config}


def checkpoint_from_1(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    position = header["position"]
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith(".caution")}
    for old, new in _TENSOR_NAMES.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return {
        "blueprint": header["blueprint"],
        "counters": {key: position[key] for key in _COUNTERS},
        "repairs": {
            "representation": position["code_repairs"],
            "belief": position["belief_repairs"],
        },
        "scores": {
            "training": position["score"],
            "earned": position["score"],
            "peak": position["peak"],
            "random": position["random_score"],
            "optimum": position["best_return"],
            "belief_learned": position["belief_learned"],
        },
    }, tensors
