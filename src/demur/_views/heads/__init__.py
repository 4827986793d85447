"""Heads turn a view into support for each class."""
