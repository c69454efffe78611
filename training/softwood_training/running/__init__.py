"""Where training loops run: on threads and devices, over ranks, and from checkpoints."""
