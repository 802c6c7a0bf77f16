"""This package runs the executor under systemd."""
