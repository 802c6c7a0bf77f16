"""This package adapts Claude Code."""
