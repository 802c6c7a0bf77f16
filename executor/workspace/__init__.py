"""Git: mirrors, the worktree pool, checkpoints and publishing."""
