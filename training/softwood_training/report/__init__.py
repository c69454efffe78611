"""A model and its scores as one HTML file, for someone who must review it."""
