"""From what users send, in a request, a frame or a file, to what a model takes in."""
