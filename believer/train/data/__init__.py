"""Played frames: their records, the replay, datasets, and what can be measured on them."""
