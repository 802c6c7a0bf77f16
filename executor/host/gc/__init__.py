"""This package removes what has expired."""
