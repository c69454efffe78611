"""The web page: its files, and the read-only routes that show what is inside a model."""
