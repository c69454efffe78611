"""Fitting a summary tree to a model's outputs."""
