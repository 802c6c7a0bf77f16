"""This package finds the host's secrets and keeps them out of logs, reports and commits."""
