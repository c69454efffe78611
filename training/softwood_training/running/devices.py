"""The device and the random state that a training run works on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from softwood.errors import SettingError
from softwood_training.settings import Settings


def check_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        lack = "torch finds none" if built else f"torch {torch.__version__} is built without CUDA"
        raise SettingError(f"--device cuda needs a GPU, but {lack}; use --device cpu")


@contextmanager
def seeded(settings: Settings) -> Iterator[None]:
    """Seed torch for one run, and give the caller's random state back afterwards."""
    check_device(settings.device)
    gpus = [torch.cuda.current_device()] if settings.device == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(settings.seed)
        yield


def random_state(device: str) -> list[torch.Tensor]:
    """Of the CPU's generator, and of the GPU's if that is the device."""
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])]


def set_random_state(states: list[torch.Tensor]) -> None:
    torch.set_rng_state(states[0])
    for state in states[1:]:
        torch.cuda.set_rng_state(state)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    # Deep reaches and the moments of idle weights decay into numbers that a CPU is slow at.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
