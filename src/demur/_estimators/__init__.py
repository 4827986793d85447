"""Estimators: they check what users pass in and put the maths together."""
