"""This package runs a program in bubblewrap, where it sees the host's tools and no keys."""
