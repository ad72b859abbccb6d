"""Play on a Ray cluster: its speed, its returns, and nodes that come and go."""
