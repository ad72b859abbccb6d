"""Play on a Ray cluster. Sweeps share the way to join one, and to send it the user's files."""

from believer.errors import BelieverError

try:
    import psutil  # noqa: F401
    import ray  # noqa: F401
except ModuleNotFoundError:
    raise BelieverError('--ray needs Ray: in the source folder, `pip install ".[ray]"`') from None
