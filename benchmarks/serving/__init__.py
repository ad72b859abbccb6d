"""Serving benchmarks: `python -m benchmarks.serving`, and `python -m benchmarks.serving.soak`."""
