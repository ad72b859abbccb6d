"""The server's Prometheus metrics."""

import threading
from collections.abc import Iterator

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

SURPRISE_BOUNDS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999)


class Surprises(Collector):
    """A histogram for each model, which counts a run's lanes at once. Any thread may add to it."""

    def __init__(self) -> None:
        self._lock, self._bounds = threading.Lock(), np.array(SURPRISE_BOUNDS, np.float32)
        self._models: dict[str, tuple[np.ndarray, float]] = {}  # Each bucket's count, and the sum.

    def observe(self, model: str, values: np.ndarray) -> None:
        added = np.bincount(self._bounds.searchsorted(values), minlength=len(self._bounds) + 1)
        with self._lock:
            counts, total = self._models.get(model, (0, 0.0))
            self._models[model] = added + counts, total + float(values.sum())

    def collect(self) -> Iterator[HistogramMetricFamily]:
        about = "The surprise of each lane's steps, with --watch-surprise."
        family = HistogramMetricFamily("believer_surprise", about, labels=["model"])
        with self._lock:
            for model, (counts, total) in self._models.items():
                bounds = [*map(str, SURPRISE_BOUNDS), "+Inf"]
                buckets = list(zip(bounds, counts.cumsum().tolist(), strict=True))
                family.add_metric([model], buckets, total)
        yield family


class Metrics:
    """Updated once for each batch, not for each step."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.batch_steps = Histogram(
            "believer_batch_steps",
            "Step requests in each batch. The sum counts all step requests.",
            buckets=[2**power for power in range(11)],
            registry=registry,
        )
        self.batch_seconds = Histogram(
            "believer_batch_seconds",
            "Time to answer a batch, store included.",
            buckets=[0.0001 * 2**power for power in range(15)],
            registry=registry,
        )
        self.lane_steps = Counter(
            "believer_lane_steps", "Actions computed and stored.", registry=registry
        )
        self.repeats = Counter(
            "believer_repeated_steps", "Steps answered with the stored reply.", registry=registry
        )
        self.refusals = Counter(
            "believer_refusals", "Refused requests, by gRPC status.", ["code"], registry=registry
        )
        self.reloads = Counter(
            "believer_reloads", "Changed model files.", ["model", "result"], registry=registry
        )
        self.sessions = Gauge("believer_sessions", "Live sessions in the store.", registry=registry)
        self.lanes = Gauge("believer_lanes", "Live lanes in the store.", registry=registry)
        self.stored_bytes = Gauge(
            "believer_stored_bytes", "What counts towards --max-stored-mb.", registry=registry
        )
        self.waiting_bytes = Gauge(
            "believer_waiting_bytes", "What counts towards --max-waiting-mb.", registry=registry
        )
        self.streams = Gauge("believer_streams", "Open step streams.", registry=registry)
        self.surprises = Surprises()
        registry.register(self.surprises)

    def batch(self, steps: int, lanes: int, seconds: float) -> None:
        self.batch_steps.observe(steps)
        self.batch_seconds.observe(seconds)
        self.lane_steps.inc(lanes)
