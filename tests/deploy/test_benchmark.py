from believer.deploy.bench import Result
from benchmarks.serving import echo, streams
from benchmarks.serving.measure import Column, Peers, Release
from benchmarks.serving.tables import tables


def result(p50_us=100.0, steps_per_second=1000.0):
    return Result(p50_us, 1.5 * p50_us, steps_per_second, ticks=1, seconds=1, streams=1, lanes=1)


def test_the_tables_mark_exactly_the_missed_targets():
    peers = Peers(result(), result(400), result(), result())
    column = Column(
        name="sphinx",
        peers=peers,
        one=result(340),
        streams=result(steps_per_second=1400),
        lanes=result(600, 20_000),
        one_in_crowd=result(140),
        crowd_megabytes=200,
        start_seconds=0.5,
        release=Release(*[result()] * 4),
        in_process=result(60),
        separate_streams=result(steps_per_second=1200),
    )
    assert [line for line in tables([column]).splitlines() if "✗" in line] == [
        "| sphinx: one session's p50 ÷ Triton | ≤ 0.8 | 0.85 ✗ |",
        "| sphinx: 64 separate streams ÷ Triton | ≥ 1.4 | 1.20 ✗ |",
    ]


def test_every_way_of_timing_the_floor_reaches_the_echo_server():
    message = echo.EchoDialogue(192)
    with echo.Echo() as server:
        floor = server.address, echo.METHOD
        assert streams.time_blocking(*floor, message, 0.02).ticks > 0
        assert streams.time_asyncio(*floor, [message] * 3, 0.02).ticks >= 3


def test_separate_streams_take_steps_on_the_server(server):
    before = server.metric("believer_lane_steps_total")
    result = streams.time_separate_streams(server.address, 3, 0.02)
    assert server.metric("believer_lane_steps_total") - before >= result.ticks >= 3
