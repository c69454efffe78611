"""Starts `softwood` commands by forking a process that has imported the service and its kernels.

Importing is nearly all of a server's start, and the tests start dozens. Run as a script, this is
that process: it reads a command as a line of JSON, and answers with the child's process id.
"""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

_lock = threading.Lock()


class Forked:
    """What the tests use of `subprocess.Popen`. The process leads a session of its own."""

    def __init__(self, arguments, env, log):
        self._exit_file = Path(tempfile.mkdtemp(dir=log.parent), "exit")
        order = [arguments, env, str(Path.cwd()), str(log), str(self._exit_file)]
        with _lock:
            print(json.dumps(order), file=_parent().stdin, flush=True)
            self.pid = int(_parent().stdout.readline())
        self.returncode = None

    def poll(self):
        if self.returncode is None and self._exit_file.is_symlink():
            self.returncode = int(self._exit_file.readlink().name)
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, f"still running after {timeout} s"
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)
    atexit.register(process.communicate)
    return process


def _fork_on_request():
    """Returns only in a child, which is then set up as if it had just been started."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        arguments, env, folder, log, exit_file = json.loads(line)
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if server := os.fork():  # This one stays to tell how the server ended.
            print(server, flush=True)
            os.close(1)
            code = os.waitstatus_to_exitcode(os.wait()[1])
            try:
                Path(exit_file).symlink_to(str(code))  # It appears whole, even on a full disk.
            finally:
                os._exit(0)
        os.setsid()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(env)
        tempfile.tempdir = None
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
        sys.argv = ["softwood", *arguments]
        return
    sys.exit()


if __name__ == "__main__":
    import softwood_service.app
    import softwood_service.cli
    import softwood_service.server  # noqa: F401
    from softwood import load
    from softwood.cli import main
    from softwood.loading import warm_up

    for example in Path(__file__).parents[2].glob("models/*/1"):
        warm_up(load(example, threads=1))
    _fork_on_request()
    main()
