"""How many of softwood's source files one request runs code in, over all of the server's threads.

python -m benchmarks.service.crossings
"""

import os
import shutil
import signal
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from benchmarks import report
from benchmarks.service.load import Running, softwood
from benchmarks.service.serving import EXAMPLES
from softwood import load

# Runs in the server. After SIGUSR1 it notes each function that is called; SIGUSR2 writes them out.
PROFILER = """
import pathlib, signal, sys, threading
called = set()
def note(frame, event, _):
    if event == "call":
        called.add((frame.f_code.co_filename, frame.f_code.co_qualname))
def write(*_):
    lines = [" ".join(each) for each in list(called)]
    pathlib.Path({file!r} + "~").write_text("\\n".join(lines))
    pathlib.Path({file!r} + "~").rename({file!r})
signal.signal(signal.SIGUSR1, lambda *_: called.clear())
signal.signal(signal.SIGUSR2, write)
threading.setprofile(note)
sys.setprofile(note)
"""
ROOT = Path(__file__).parents[2]
REPEATS = 7


def functions(server: Running, file: Path, send: Callable[[], httpx.Response]) -> set[str]:
    """Those that run every time, which leaves out first-use imports and timers that coincide."""
    found = []
    for _ in range(REPEATS):
        file.unlink(missing_ok=True)
        os.kill(server.process.pid, signal.SIGUSR1)
        time.sleep(0.005)
        send().raise_for_status()
        time.sleep(0.03)  # The request is logged a moment after its reply.
        os.kill(server.process.pid, signal.SIGUSR2)
        while not file.exists():
            time.sleep(0.01)
        found.append(set(file.read_text().splitlines()))
        time.sleep(0.1)
    return set.intersection(*found)


def by_file(called: set[str]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for path, _, function in (line.rpartition(" ") for line in sorted(called)):
        if Path(path).is_relative_to(ROOT) and "site-packages" not in path:
            files[str(Path(*Path(path).relative_to(ROOT).parts[1:]))].append(function)
    return files


def main() -> None:
    counts = []
    with tempfile.TemporaryDirectory() as scratch, httpx.Client(timeout=300) as client:
        models, file = Path(scratch, "models"), Path(scratch, "called")
        for name in ("penguins", "moons"):
            shutil.copytree(EXAMPLES / name, models / name)
        with softwood(models, PROFILER.format(file=str(file)), ready="/v2/health/ready") as server:
            for name in ("penguins", "moons"):
                model = load(models / name)
                rows = model.sample_rows(1)
                lesson = {"row": rows[0], "label": model.predict(rows).tolist()[0]}
                for job, route, body in [
                    ("an untaught prediction", "predict", {"rows": rows}),
                    ("a lesson", "examples", {"examples": [lesson]}),
                ]:
                    send = partial(client.post, f"{server.url}/v1/models/{name}/{route}", json=body)
                    files = by_file(functions(server, file, send))
                    lines = [[path, len(names), names[-1]] for path, names in files.items()]
                    report.table([f"{job}, {model.kind}", "functions", "such as"], lines)
                    counts.append([job, model.kind, len(files)])
    report.table(["request", "model", "source files"], counts)


if __name__ == "__main__":
    main()
