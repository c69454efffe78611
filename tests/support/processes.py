"""Child processes that train, forked from one server so that torch is imported only once."""

import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from softwood.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["two_ranks", "small_memory", "torch.distributed.run"])


@contextmanager
def forked(function, *arguments, log, folder=None, **environment):
    """A process that calls the function in `folder`, and writes its output to the file `log`."""
    setting = log, folder or log.parent, environment
    process = _CONTEXT.Process(target=_call, args=(function, arguments, *setting))
    # The server starts with the first child, and must find the modules to preload.
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent), OMP_NUM_THREADS="1"):
        process.start()
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    """End the process, and any that it started."""
    with suppress(psutil.NoSuchProcess):
        if process.is_alive():
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    process.kill()
    process.join()


def exit_code(process):
    process.join(timeout=200)
    return process.exitcode


def run_command(*arguments):
    sys.argv = ["softwood", *map(str, arguments)]
    main()


def run_script(script, *arguments):
    sys.argv = [str(script), *map(str, arguments)]
    runpy.run_path(script, run_name="__main__")


def _call(function, arguments, log, folder, environment):
    # A test runner in the background ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(environment)
    os.chdir(folder)
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    function(*arguments)
