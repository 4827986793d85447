"""The command line. `app` declares the commands; what they run is imported when they run."""
