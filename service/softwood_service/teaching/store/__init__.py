"""The example store, in SQLite or PostgreSQL."""
