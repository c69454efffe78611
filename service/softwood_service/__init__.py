"""The HTTP service. Its public surface is `softwood serve` and the routes."""

__all__: list[str] = []
