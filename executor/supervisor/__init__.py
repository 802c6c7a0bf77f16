"""The parent process: it claims jobs, forks attempts and delivers their reports."""
