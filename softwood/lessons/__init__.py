"""Lessons: examples that a trained model is taught, and that vote on the answers near them."""
