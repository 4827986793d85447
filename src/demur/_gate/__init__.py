"""The decision to accept or refer, its guarantees, and the checks on it in production."""
