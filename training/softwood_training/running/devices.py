"""What one process trains on: its device, its random state and its threads."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from softwood.errors import SettingError
from softwood.runtime import available_threads
from softwood_training.settings import Settings

Track = Callable[[range], Iterator[int]]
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
    # Deep nodes' reaches and unused weights' moments decay into denormals, which a CPU is slow at.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Work(NamedTuple):
    rounds: Iterator[float]
    """Does a little more each time that it is asked, and gives the share that is done."""
    cost: float = 1.0
    """Above 0, in any unit."""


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


def call_all(calls: Iterable[Callable[[], Result]], threads: int) -> list[Result]:
    """The results of these calls, which are made on up to this many threads."""
    if threads <= 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: call(), calls))


def run_concurrently(works: Sequence[Work], threads: int, track: Track) -> None:
    """Finish them all. An error or Ctrl-C stops the others.

    Each round goes to the work that has most left, so that the threads end together even if one
    of them is slowed. A lone thread finishes the works in their order.
    """
    left, waiting = [work.cost for work in works], list(range(len(works)))
    whole, lock, stop = sum(left), threading.Lock(), threading.Event()

    def advance(until: float) -> None:
        """Take rounds until no more than this cost is left, or other threads have all the works."""
        while True:
            with lock:
                if stop.is_set() or not waiting or sum(left) <= until:
                    return
                at = max(waiting, key=left.__getitem__) if threads > 1 else min(waiting)
                waiting.remove(at)
            share = next(works[at].rounds, None)
            with lock:
                left[at] = 0 if share is None else works[at].cost * (1 - share)
                waiting.extend([] if share is None else [at])

    with ThreadPoolExecutor(max(1, threads)) as pool:
        others = [pool.submit(advance, -1) for _ in range(threads - 1)]
        for other in others:
            other.add_done_callback(lambda ended: stop.set() if ended.exception() else None)
        try:
            for percent in track(range(1, 101)):
                advance(whole * (1 - percent / 100) if percent < 100 else -1)
            for other in others:
                other.result()
        finally:
            stop.set()


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # loads the BLAS of the leaf solver, to limit it too

    return ThreadpoolController()
