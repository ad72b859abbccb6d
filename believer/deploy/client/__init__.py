"""What a caller holds: an agent and its sessions, in this process or on a server."""
