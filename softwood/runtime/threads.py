"""How many threads this process may keep busy."""

import math
import os
from pathlib import Path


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
