"""What a caller can do with a model's examples and classes, on plain values. All of it blocks."""
