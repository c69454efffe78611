"""The device and the random state that a training run works on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from softwood.errors import SettingError
from softwood_training.settings import Settings


@contextmanager
def seeded_device(settings: Settings) -> Iterator[torch.device]:
    """Seed torch for one run, and give the caller's random state back afterwards."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise SettingError("--device cuda needs a GPU and a CUDA build of torch; none was found")
    with torch.random.fork_rng(devices=[0] if settings.device == "cuda" else []):
        torch.manual_seed(settings.seed)
        yield torch.device(settings.device)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    # Deep reaches and the moments of idle weights decay into numbers that a CPU is slow at.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
