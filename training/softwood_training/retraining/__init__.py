"""Retraining: a round collects rows, holds some out, trains, judges, and promotes."""
