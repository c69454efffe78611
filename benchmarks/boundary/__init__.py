"""Benchmarks of boundary models."""
