"""The replay algorithm on few frames, and on a slow simulator."""
