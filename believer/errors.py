"""The base of every error that a user can cause and fix."""


class BelieverError(Exception):
    """A mistake in input or set-up. The message names the cause and the fix in a line or two."""
