"""The routes of the prediction log: review, drift, live accuracy and erasure."""
