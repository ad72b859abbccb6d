"""Sessions in Redis, so that any replica can continue any of them. Needs the `redis` extra."""
