"""Boundary trees: stored examples, walked by distance, that can be taught while they serve."""
