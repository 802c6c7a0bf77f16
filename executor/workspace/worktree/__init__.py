"""This package keeps the reusable checkouts in which attempts work."""
