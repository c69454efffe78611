"""Training soft decision forests."""
