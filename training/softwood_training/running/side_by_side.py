"""Independent pieces of training, each on a thread of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import islice

import torch
from threadpoolctl import ThreadpoolController

from softwood.runtime.threads import available_threads

Track = Callable[[range], Iterator[int]]
Work = Iterator[float]
"""Does a little more each time that it is asked, and gives the share that is done."""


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


def side_by_side(works: Sequence[Work], threads: int, track: Track) -> None:
    """Finish them all, starting in this order. An error or Ctrl-C stops the others.

    With 0 threads, the caller's does the work.
    """
    if not threads:
        percents, shown = track(range(100)), 0
        for at, work in enumerate(works):
            for share in work:
                reached = int(100 * (at + share) / len(works))
                shown += len(list(islice(percents, reached - shown)))
        list(percents)
        return
    done, stop = [0.0] * len(works), threading.Event()

    def finish(number: int) -> None:
        for share in works[number]:
            done[number] = share
            if stop.is_set():
                return
        done[number] = 1

    with ThreadPoolExecutor(threads) as pool:
        waiting = {pool.submit(finish, number) for number in range(len(works))}
        try:
            for percent in track(range(100)):
                while waiting and (percent == 99 or 100 * sum(done) <= percent * len(done)):
                    ended, waiting = wait(waiting, 0.2, FIRST_EXCEPTION)
                    for each in ended:
                        each.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # whose BLAS the kernels call

    return ThreadpoolController()
