"""Metrics and notifications. Both read the queue, so a server and a lone host share them."""
