"""Training data: deciding what each column holds, reading it, and holding rows out."""
