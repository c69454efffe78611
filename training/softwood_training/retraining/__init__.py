"""Training the next version on a model's data and lessons, and deciding whether it may serve."""
