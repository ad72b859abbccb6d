"""What a session holds and how it steps: the same in a caller's process and on a server."""
