"""What one Python command costs."""

import os
import subprocess
import sys
import time

# Linux counts the memory of a process at its fork, so a small one starts the run.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def cost(*arguments: object, threads: str | None = None) -> tuple[float, float]:
    """The wall seconds, and the peak MiB of the largest process."""
    environment = os.environ | ({"OMP_NUM_THREADS": threads} if threads else {})
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    peak = subprocess.check_output(command, env=environment)
    return time.perf_counter() - start, int(peak) / 1024
