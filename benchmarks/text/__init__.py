"""Benchmarks of models that read text or photos."""
