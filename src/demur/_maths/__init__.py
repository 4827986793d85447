"""Maths on arrays. Nothing here knows files, data frames or printing."""
