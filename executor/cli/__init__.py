"""The two commands. They parse and print; the work is done below them."""
