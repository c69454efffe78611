"""The learning rate's schedule: a linear warm-up, and then a linear fall to zero."""


def rate_share(step: int, steps: int, warm_up: float = 0.1) -> float:
    """The share of the full rate at this step, counted from 1. `warm_up` is a share of `steps`."""
    done = (step - 0.5) / steps
    return min(done / warm_up, (1 - done) / (1 - warm_up))
