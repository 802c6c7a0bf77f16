"""Starting processes, stopping them, and proving that none is left."""
