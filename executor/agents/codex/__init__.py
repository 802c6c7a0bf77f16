"""This package adapts Codex."""
