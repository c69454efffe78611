"""What one process trains on: its device, its random state and its threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from softwood.errors import SettingError
from softwood.runtime import available_threads
from softwood_training.settings import Settings

Result = TypeVar("Result")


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
        torch.default_generator.manual_seed(settings.seed)
        if gpus:
            torch.cuda.manual_seed(settings.seed)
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
    # Deep nodes' reaches and unused weights' moments decay into denormals, which a CPU is slow at.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def one_thread_each() -> Iterator[int]:
    """Keep torch and BLAS to one thread, and give the number that they would have had.

    A small product gains nothing from more, and waits for a core that another program holds.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield min(before, available_threads())
    finally:
        torch.set_num_threads(before)


def call_all(
    calls: Iterable[Callable[[], Result]], threads: int, stop: threading.Event | None = None
) -> list[Result]:
    """The results of these calls, which are made on up to this many threads.

    An error or Ctrl-C sets `stop`. A long call should watch it, and raise `CancelledError`.
    """
    if threads <= 1:
        return [call() for call in calls]
    stop = stop or threading.Event()
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(call) for call in calls]
        for future in futures:
            future.add_done_callback(lambda ended: stop.set() if ended.exception() else None)
        try:
            for future in futures:
                with suppress(CancelledError):  # so that the error behind it is the one raised
                    future.result()
        finally:
            stop.set()
    return [future.result() for future in futures]


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # loads the BLAS of the leaf solver, to limit it too

    return ThreadpoolController()
