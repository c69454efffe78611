"""Long work in short steps, so that requests take turns and an abandoned one stops."""

import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from softwood_service.models.executors import Work
from softwood_service.settings import Settings

T = TypeVar("T")

_STEP_SECONDS = 0.05
_GROWTH = 4
_SAMPLE_SECONDS = 2.0  # Work is extrapolated from no less than this.


async def in_steps(
    work: Work,
    settings: Settings,
    job: Callable[[slice], T],
    rows: int,
    most: int = 4096,
    least: int = 1,
) -> AsyncIterator[T]:
    """What `job` gives for one slice of the rows after another, each from a work thread.

    Steps are sized by how long the last one took. Where one row may cost far more than those
    before it, `most` rows a step bounds the surprise.
    """
    done, size, spent = 0, least, 0.0
    while done < rows:
        part = slice(done, min(rows, done + size))
        result, seconds = await work.run(_timed, job, part)
        yield result
        # The first step may have had to compile or load something.
        spent += seconds if done else 0.0
        done = part.stop
        if done < rows and spent > min(_SAMPLE_SECONDS, settings.max_work_seconds):
            settings.check_work(spent * rows / done)
        size = max(least, min(most, _GROWTH * size, int(size * _STEP_SECONDS / max(seconds, 1e-6))))


def _timed(job: Callable[[slice], T], part: slice) -> tuple[T, float]:
    started = time.thread_time()
    return job(part), time.thread_time() - started
