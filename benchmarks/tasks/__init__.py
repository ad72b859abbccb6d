"""Tasks that the learner has no preset for, written as a user would write them."""
