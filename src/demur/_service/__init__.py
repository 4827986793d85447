"""The HTTP service, and the routes of the inbox."""
