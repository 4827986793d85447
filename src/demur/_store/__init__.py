"""Model files: the container, the schema and upgrades."""
