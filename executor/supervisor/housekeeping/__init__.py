"""Keeping disk use bounded, with no operator."""
