"""What can go wrong between a served model and its example store."""

from softwood_service.errors import Unavailable


class StoreUnavailable(Unavailable):
    """The store cannot be reached, read or written just now."""


class StoreRefused(StoreUnavailable):
    """The store works, but holds something that this process must not touch."""
