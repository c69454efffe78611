"""Watching a model at work: what it was trained on, what has drifted, what is worth labelling."""
