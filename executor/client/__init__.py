"""This package submits and follows jobs, for the commands and for Python programs."""
