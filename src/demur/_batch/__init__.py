"""Apply a model to files, here or on a cluster."""
