"""Benchmarks on millions of rows."""
