"""Arrays, checks, data frames, splits and threads: what every other folder needs."""
