"""How a run fits itself to its task: each file measures something, and chooses settings by it."""
