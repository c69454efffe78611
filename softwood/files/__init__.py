"""Data files as people save them: reading them to train on, and by a model's trained columns."""

from softwood.files.requests import read_examples, read_rows
from softwood.files.writing import write_csv

__all__ = ["read_examples", "read_rows", "write_csv"]
