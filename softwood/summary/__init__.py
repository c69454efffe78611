"""The summary tree: one small hard tree that imitates a forest, and that a person can follow."""
