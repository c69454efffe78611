"""File formats, read as tables of cells and written."""
