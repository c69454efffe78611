"""Soft decision forests at inference: answers, wavelets and explanations."""
