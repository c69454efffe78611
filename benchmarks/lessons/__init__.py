"""Benchmarks of what lessons do to a model."""
