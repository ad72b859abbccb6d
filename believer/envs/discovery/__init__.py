"""Finding an environment, its spaces, its state and its mask."""
