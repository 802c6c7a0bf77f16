"""This package knows what a repository's files are for: tests, test settings, manifests, CI."""
