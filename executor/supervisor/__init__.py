"""This package is the parent process, which claims jobs, forks attempts and reports on them."""
