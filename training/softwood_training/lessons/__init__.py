"""Preparing a trained model for lessons."""
