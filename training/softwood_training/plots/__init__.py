"""Pictures of models and of their explanations. Each function returns a matplotlib Figure."""
