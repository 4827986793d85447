"""Fit, certify, predict and audit on files. Nothing here prints."""
