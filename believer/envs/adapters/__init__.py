"""The `Simulator` interface over each kind of environment."""
