"""This package gives an attempt a PostgreSQL database of its own."""
