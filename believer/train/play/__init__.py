"""Playing the simulator, at random and with the agent: here, in a fork, or on a cluster."""
