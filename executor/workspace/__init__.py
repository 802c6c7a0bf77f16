"""This package holds all use of git: mirrors, worktrees, checkpoints and the remote."""
