"""The prediction log, and what is read from it: the review queue, drift and live accuracy."""
