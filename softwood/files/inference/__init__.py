"""Inferring what a training file's columns mean."""
