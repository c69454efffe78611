"""What can go wrong between a served model and its example store."""

from softwood_service.errors import Unavailable


class StoreUnavailable(Unavailable):
    """The store cannot be reached, read or written just now."""


class StoreRefused(StoreUnavailable):
    """The store works, but holds something that this process must not touch."""


class StoreDamaged(StoreUnavailable):
    """Something in the store is not as it was written."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the example store is damaged (--state): {what}; restore a backup of it")
