from believer.deploy.bench import Result
from benchmarks.serving import echo, streams
from benchmarks.serving.measure import Column, Peers
from benchmarks.serving.tables import tables


def result(p50_us=100.0, steps_per_second=1000.0):
    return Result(p50_us, 1.5 * p50_us, steps_per_second, ticks=1, seconds=1, streams=1, lanes=1)


def test_the_tables_mark_exactly_the_missed_targets():
    peers = Peers(result(), result(400), result(), result())
    column = Column(
        name="model",
        peers=peers,
        one=result(140),
        streams=result(steps_per_second=1200),
        lanes=result(600, 10_000),
        one_in_crowd=result(140),
        crowd_megabytes=200,
        start_seconds=0.5,
    )
    assert [line for line in tables([column]).splitlines() if "✗" in line] == [
        "| One session: p50 ÷ echo floor | ≤ 1.35 | 1.40 ✗ |",
        "| 64 streams: steps/s ÷ Triton | ≥ 1.3 | 1.20 ✗ |",
    ]


def test_every_way_of_timing_the_floor_reaches_the_echo_server():
    message = echo.EchoDialogue(192)
    with echo.Echo() as server:
        floor = server.address, echo.METHOD
        assert streams.time_blocking(*floor, message, 0.02).ticks > 0
        assert streams.time_asyncio(*floor, [message] * 3, 0.02).ticks >= 3
