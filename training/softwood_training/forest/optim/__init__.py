"""Optimising a forest's gates and leaves."""
