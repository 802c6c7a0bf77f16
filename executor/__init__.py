"""Runs unattended jobs against git repositories and publishes only what passed its checks."""

__version__ = "0.2.0.dev0"
