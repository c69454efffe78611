"""From users' rows to values, and from values to features."""
