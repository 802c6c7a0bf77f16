"""This package is the supervisor's helper process, which talks to the queue."""
