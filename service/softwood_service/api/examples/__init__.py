"""The routes that teach, list, export and delete examples."""
