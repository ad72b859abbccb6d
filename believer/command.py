"""What a process does around one command."""

import gc
import sys
from collections.abc import Callable

from believer.errors import BelieverError

NEW_OBJECTS_PER_COLLECTION = 50_000


def collect_garbage_rarely() -> None:
    """For a command that imports torch.

    At Python's default threshold, searching torch's lasting objects takes a quarter of a short
    command's time.
    """
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)


def run_command(command: Callable[[], object]) -> None:
    """Run it, and turn a user's mistake into a short message and a failing exit code."""
    try:
        command()
    except (BelieverError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # Spares the search at exit.
