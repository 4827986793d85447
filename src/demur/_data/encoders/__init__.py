"""Turn what is no number into features: signals, text, dates and codes."""
