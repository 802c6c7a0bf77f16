"""This package is the queue as SQL, written once for both databases."""
