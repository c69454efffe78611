"""The loop at work: review, drift, promotion, retraining, and what the log costs."""
