"""This package connects to SQLite and PostgreSQL, and migrates their schema."""
