"""Benchmarks of soft forests."""
