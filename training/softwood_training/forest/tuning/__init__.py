"""Choosing a forest's settings on validation rows."""
