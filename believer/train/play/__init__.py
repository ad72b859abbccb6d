"""Playing the simulator: at random, and with the agent in this process or in a fork."""
