"""The three phases of training: representation, belief and policy."""
