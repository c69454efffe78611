"""Running an ONNX graph, and sharing rows among threads."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from softwood.arrays import Array, Floats

# ONNX Runtime reports usage to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


class Graph:
    """A graph with one input. It may be called from several threads at once."""

    def __init__(self, content: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Idle threads that spin would take the processor from the server's event loop.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"]
        )
        self._options = onnxruntime.RunOptions()  # making one for each call costs microseconds
        self._input = self._session.get_inputs()[0].name
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]

    def __call__(self, features: Array, *outputs: str) -> list[Floats]:
        """The named outputs, or else just the first."""
        names = list(outputs) or self.outputs[:1]
        return list(self._session.run(names, {self._input: features}, self._options))


def chunks(rows: int, size: int) -> Iterator[slice]:
    """Slices that cover `rows`, so that a graph's working memory does not grow with a batch."""
    return (slice(start, start + size) for start in range(0, rows, size))


def in_parallel(job: Callable[..., None], arrays: Sequence[Array], threads: int) -> None:
    """Call `job(*arrays)`, with the arrays' rows shared among up to `threads` threads."""
    if threads <= 1:
        job(*arrays)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, *(np.array_split(array, threads) for array in arrays)))


def available_threads(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The least of the processors, the container's CPU quota and `OMP_NUM_THREADS`."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(asked))
    # Version 2 of cgroups keeps quota and period in one file, version 1 in two.
    files = [cgroup / "cpu.max", cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"]
    words = [word for file in files if file.exists() for word in file.read_text().split()]
    if len(words) >= 2 and words[0].isdecimal():
        limits.append(math.ceil(int(words[0]) / int(words[1])))
    return max(1, min(limits))
