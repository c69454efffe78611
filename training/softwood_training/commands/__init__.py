"""The commands that need the training extra. Each imports torch only once it runs."""
