"""Data files as people save them: reading them to train on, and by a model's trained columns."""
