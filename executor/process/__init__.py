"""This package starts processes, stops them, and proves that none is left."""
