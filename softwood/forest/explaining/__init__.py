"""How the parts of a forest's explanation are made. `explanations.py` has its shape."""
