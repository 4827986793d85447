"""Opinions, fusion, conformal p-values and the published evidence filter."""
