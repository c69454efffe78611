"""The commands that train. Each imports torch only when it runs."""
