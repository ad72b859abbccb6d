"""What carries an episode's history from one step to the next."""
