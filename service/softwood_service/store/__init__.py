"""The database that holds taught examples and logged predictions."""
