"""A certificate for one file, from a sample of its own rows."""
