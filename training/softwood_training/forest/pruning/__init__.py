"""Making a trained forest smaller."""
