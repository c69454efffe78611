"""Data files as tables, and tables as a model's rows."""
