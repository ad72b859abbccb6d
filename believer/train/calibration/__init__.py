"""What a run fits as it ends, apart from the agent: its surprise, and its estimate's spreads."""
