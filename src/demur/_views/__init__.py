"""Classify from several views, and find the broken ones."""
