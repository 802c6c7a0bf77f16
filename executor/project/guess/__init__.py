"""This package guesses a first policy from the files that git tracks. Only `init` loads it.

Each ecosystem's module returns a `Part`. The repository's CI and task files choose among what an
ecosystem offers, but their commands are never taken whole: they also publish, deploy and `sudo`.
"""
