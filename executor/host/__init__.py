"""This package looks after a host: its readiness, its disk and its systemd units."""
