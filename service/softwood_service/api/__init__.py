"""The routes. Each parses a request, calls the data plane and renders the reply."""
