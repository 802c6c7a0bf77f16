"""This package holds the two commands. They parse and print, and leave the work to `client`."""
