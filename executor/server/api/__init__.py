"""This package is the HTTP API."""
