"""One table by which to judge a change to the learner."""
