"""Resolves a config from its layers: preset, task, the user's file, then the user's overrides."""

import difflib
import json
import math
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from believer.envs import short_name
from believer.errors import BelieverError
from believer.spec import first_problem
from believer.train.config.schema import Config

BUDGET = ("frames", "minutes")
HARDWARE = ("device", "threads", "workers", "overlap", "ray", "collectors")
AIMS = (*BUDGET, "target", "finish_early")
MAY_CHANGE = (*AIMS, *HARDWARE)  # On resuming.
# What --init does not take over: the rest all shaped the weights, or what they are trained for.
OF_ONE_RUN = {"task", "env_args", "state", "seed", "data", "init", "lanes", *MAY_CHANGE}
# What the fast preset leaves a run to choose, from its budget and spaces and from random play.
PACE = ("lanes", "policy.horizon", "policy.minibatch", "policy.epochs", "replay.reuse")
FROM_BUDGET = (
    *PACE,
    "algorithm",
    "policy.rate",
    "policy.entropy",
    "policy.exploration",
    "policy.gae_lambda",
    "collect.frames",
    "collect.full_budget",
    "representation.refit",
    "representation.extra_updates",
    "belief.refit",
    "belief.extra_updates",
)
FROM_PLAY = (
    "discount",
    "policy.first_limit",
    "representation.detail_size",
    "belief.memory",
    "belief.embedding",
    "belief.context",
    "belief.attention",
    "belief.window",
    "belief.sequences",
    "policy.own_memory",
    "policy.oracle",
    "policy.information",
)
# Giving one of these asks for PPO.
OF_PPO = {f"policy.{name}" for name in ("minibatch", "epochs", "rate", "entropy", "clip")}
REPLAY_SHARE = 0.1  # Of a built-in task's budget.
TABLES = ("env_args", "read")  # Settings whose keys are the user's.
FRAMES_WITH_A_HEAD_START = 4096
MAX_FILE_BYTES = 1 << 20


def gather(file: Path | None, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """What the user chose, by dotted key. Later layers win, and all win over the file."""
    chosen = flatten(read_toml(file)) if file else {}
    for layer in layers:
        chosen |= flatten(layer)
    for key in ("data", "init", "encoder"):
        if isinstance(chosen.get(key), str | os.PathLike):
            chosen[key] = _anchored(os.fspath(chosen[key]))
    return chosen


def resolve(task: str, chosen: Mapping[str, Any], earlier: Config | None = None) -> Config:
    """A new run's config. Starting from an `earlier` run means taking over its settings."""
    inherited = flatten(earlier.model_dump(exclude=OF_ONE_RUN)) if earlier else {}
    given = inherited | dict(chosen)
    defaults = _preset(given.get("preset", "fast"), task, given.get("algorithm")) | inherited
    if chosen.get("data") or earlier:
        frames = validate(_over(defaults, chosen) | {"task": task}).frames or math.inf
        defaults["collect.frames"] = math.ceil(min(FRAMES_WITH_A_HEAD_START, frames / 5))
    return validate(_over(defaults, chosen) | {"task": task})


def left_open(
    config: Config, chosen: Mapping[str, Any], earlier: Collection[str] = ()
) -> list[str]:
    """The keys that a new run is to choose for itself. Its --init run chose the `earlier` ones."""
    fixed = {*chosen, *_preset(config.preset, config.task, config.algorithm)}
    fixed |= {"algorithm"} if OF_PPO & fixed or not config.minutes else set()
    fixed |= {key.replace(".", ".extra_") for key in fixed if key.endswith(".updates")}
    fixed |= {"collect.frames"} if config.data else set()
    keys = [key for key in (*FROM_BUDGET, *FROM_PLAY) if key not in fixed]
    if config.init:
        again = PACE if "algorithm" in chosen else {"lanes", *earlier}
        keys = [key for key in keys if key in PACE and key in again]
    return keys if config.preset == "fast" else []


def unusual(config: Config, chosen: Collection[str]) -> list[str]:
    """The learner's settings that the user changed, given those that the run has `chosen`."""
    usual = flatten(
        resolve(config.task, config.model_dump(include={"preset", "algorithm"})).model_dump()
    )
    return [
        f"{key}={json.dumps(value, separators=(',', ':'))}"
        for key, value in flatten(config.model_dump(exclude=OF_ONE_RUN)).items()
        if key not in chosen and value != usual.get(key)
    ]


def changed(config: Config, settings: Mapping[str, Any]) -> Config:
    return validate(flatten(config.model_dump()) | dict(settings))


def continued(stored: Config, task: str, chosen: Mapping[str, Any]) -> Config:
    """A resumed run's config. Only its budget, target and hardware may change."""
    before = flatten(stored.model_dump())
    config = validate(_over(before, chosen) | {"task": task})
    for key, value in flatten(config.model_dump()).items():
        if key not in MAY_CHANGE and value != before.get(key):
            raise BelieverError(
                f"the run began with {key} = {before.get(key)!r} and cannot resume with {value!r}; "
                "to change it, begin a new run with --init"
            )
    return config


def _over(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A given budget replaces the default one, in whichever unit, and is spent in full."""
    is_given = any(chosen.get(key) is not None for key in BUDGET)
    replaced = (*BUDGET, "finish_early") if is_given else ()
    return {key: value for key, value in defaults.items() if key not in replaced} | dict(chosen)


def _anchored(name: str) -> str:
    """A path made absolute, so that resuming and export work from any folder."""
    path = name if os.path.exists(name) else name.rpartition(":")[0]
    is_path = os.path.exists(name) or path.endswith(".py")
    return os.path.abspath(path) + name[len(path) :] if is_path else name


def validate(settings: Mapping[str, Any]) -> Config:
    known = list(_keys(Config))
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, dot, name = key.partition(".")
        if key not in known and not (section in TABLES and dot):
            raise BelieverError(f"unknown setting {key!r}{_nearest(key, known)}")
        (nested.setdefault(section, {}) if dot else nested)[name or section] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise BelieverError(first_problem(error)) from None


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, one level deep, so that an environment's argument may itself be a table."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BelieverError(f"{path} is over 1 MB, too large for a config file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BelieverError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BelieverError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BelieverError(f"{path} is not valid TOML: {error}") from None


def _preset(name: Any, task: str, algorithm: Any) -> dict[str, Any]:
    preset = validate({"task": task, "preset": name, "frames": 1}).preset
    table = tomllib.loads((resources.files(__package__) / f"presets/{preset}.toml").read_text())
    for_task, built_in = table.pop("tasks").get(short_name(task)), table.pop("built_in", {})
    if for_task is None:
        return flatten(table)
    table.pop("minutes", None)
    pace = built_in.pop("ppo", {})
    settings = flatten(table) | flatten(built_in) | flatten(for_task)
    if algorithm == "replay":
        return settings | {"frames": int(REPLAY_SHARE * settings["frames"])}
    return settings | flatten(pace)


def _keys(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in type(field.default).model_fields)
        elif name not in TABLES:
            yield name


def _nearest(key: str, known: list[str]) -> str:
    by_last_part = {name.rpartition(".")[2]: name for name in known}
    names = by_last_part | {name: name for name in known}
    matches = difflib.get_close_matches(key, names, n=1, cutoff=0.5)
    return f"; did you mean {names[matches[0]]!r}?" if matches else ""
