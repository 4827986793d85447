"""Screens test each view of a row, and decide how much weight it keeps."""
