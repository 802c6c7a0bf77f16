"""`executor serve` offers the queue over HTTP. It holds no state of its own."""
