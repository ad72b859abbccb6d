"""A sweep's plan: tasks × methods × variants × seeds."""

import hashlib
import itertools
import math
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue, ValidationError

from believer.errors import BelieverError
from believer.spec import first_problem
from believer.study.sources import digest
from believer.train.config import settings
from believer.train.config.schema import Config, Section
from believer.train.methods import MethodName

MAX_RUNS = 10_000
Seeds = Annotated[int, Field(ge=1, le=MAX_RUNS)]
Settings = dict[str, JsonValue]


class PlannedTask(Section):
    task: str
    label: str | None = None
    seeds: Seeds | None = None
    skip: list[MethodName] = []
    settings: Settings = {}


class Variant(Section):
    """Settings to compare under a name of their own."""

    # What it applies to; everything by default.
    methods: list[MethodName] | None = None
    tasks: list[str] | None = None  # By label.
    settings: Settings = {}

    def applies_to(self, label: str, method: MethodName) -> bool:
        return label in (self.tasks or [label]) and method in (self.methods or [method])


class Job(Section):
    task: str  # The label.
    method: str  # With the variant's name.
    config: Config
    given: tuple[str, ...]  # Those of its keys that the plan set. The run may choose others.
    episodes: int
    sources: str  # A digest of the files that it depends on.

    @property
    def name(self) -> str:
        """A folder's name. It changes with the settings and files, so no stale run is reused."""
        words = re.sub(r"[^\w.]+", "-", f"{self.task} {self.method}")[:80]
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]
        return f"{words}-{self.config.seed}-{digest}".lstrip(".")


class Plan(Section):
    tasks: Annotated[list[PlannedTask], Field(min_length=1)]
    methods: Annotated[list[MethodName], Field(min_length=1)] = ["believer"]
    seeds: Seeds = 3
    episodes: Annotated[int, Field(ge=2)] = 2000
    settings: Settings = {}
    method_settings: dict[MethodName, Settings] = {}
    variants: dict[str, Variant] = {"": Variant()}

    def jobs(self) -> list[Job]:
        seeds = [task.seeds or self.seeds for task in self.tasks]
        if math.prod([sum(seeds), len(self.methods), len(self.variants)]) > MAX_RUNS:
            raise BelieverError(f"the plan has more than {MAX_RUNS:,} runs")
        labels = [task.label or task.task for task in self.tasks]
        if len(set(labels)) < len(labels):
            raise BelieverError("a task is listed twice; give each entry a `label` of its own")
        for name, variant in self.variants.items():
            if unknown := set(variant.tasks or ()) - set(labels):
                raise BelieverError(f"variant {name!r} names {min(unknown)!r}, which `tasks` lacks")
        jobs = []
        for (task, label, count), method, (name, variant) in itertools.product(
            zip(self.tasks, labels, seeds, strict=True),
            dict.fromkeys(self.methods),
            self.variants.items(),
        ):
            if method in task.skip or not variant.applies_to(label, method):
                continue
            # The runs share the cores between them, so each keeps to one.
            alone: dict[str, Any] = {"threads": 1, "workers": 0}
            layers = [alone, self.settings, self.method_settings.get(method, {}), task.settings]
            files = ""
            for seed in range(count):
                chosen = settings.gather(
                    None, *layers, variant.settings, {"method": method, "seed": seed}
                )
                config = settings.resolve(task.task, chosen)
                files = files or digest(config)
                jobs.append(
                    Job(
                        task=label,
                        method=f"{method}, {name}" if name else method,
                        config=config,
                        given=tuple(sorted(chosen)),
                        episodes=self.episodes,
                        sources=files,
                    )
                )
        if not jobs:
            raise BelieverError("the plan has no runs: every combination is skipped")
        return jobs


def read_jobs(path: Path) -> list[Job]:
    """Every run of a plan, each with its settings already checked."""
    table = settings.read_toml(path)
    try:
        return Plan.model_validate(table).jobs()
    except ValidationError as error:
        raise BelieverError(f"{path}: {first_problem(error)}") from None
    except BelieverError as error:
        raise BelieverError(f"{path}: {error}") from None
