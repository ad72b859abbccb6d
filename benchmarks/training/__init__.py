"""Wall time to a good policy: `python -m benchmarks.training --help`."""
