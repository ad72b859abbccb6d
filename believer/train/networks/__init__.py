"""The modules that exist only to train the agent, and the bundle of them all."""
