"""Benchmarks of reading rows."""
