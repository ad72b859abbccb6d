"""Run the room with an agent on a server: python control.py [ADDRESS]."""

import sys

from room import make

from believer.deploy import connect

env = make()
observation, info = env.reset(seed=0)
with (
    connect(sys.argv[1] if sys.argv[1:] else "127.0.0.1:50051") as agent,
    agent.session() as session,
):
    for minute in range(60):
        power = session.act(observation)
        if minute % 10 == 0:
            reading, truth = observation["thermometer"][0], info["state"][0]
            print(f"minute {minute:2}: reads {reading:.1f}, is {truth:.1f}, heater {power[0]:.0%}")
        observation, _, _, _, info = env.step(power)
