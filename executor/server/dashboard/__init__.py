"""The pages of `executor serve`: rendered here, with nothing loaded from elsewhere."""
