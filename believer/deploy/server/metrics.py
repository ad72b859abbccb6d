"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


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

    def batch(self, steps: int, lanes: int, seconds: float) -> None:
        self.batch_steps.observe(steps)
        self.batch_seconds.observe(seconds)
        self.lane_steps.inc(lanes)
