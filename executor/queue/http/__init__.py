"""This package is the queue as seen through a server."""
