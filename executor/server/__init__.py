"""`executor serve`: the queue over HTTP. It holds no state of its own."""
