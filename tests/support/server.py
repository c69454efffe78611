"""A real `softwood serve` process on a free loopback port."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from fork_server import Forked


def eventually(check, seconds=120.0):
    """Poll until `check()` is true, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        time.sleep(0.02)
    return result


class Server:
    """`with Server(models, workers=2, max_rows=10) as server: server.client.get("/v1/models")`.

    Keywords are flags of `serve`. `state` defaults to a new SQLite file, which lasts through `kill`
    or `stop` and `start`. With `ready=False`, starting waits only until the server is alive.

    It is forked from a process that has done the imports, unless it needs a new interpreter: for
    several workers, `preexec_fn` or a variable that is not softwood's, or with `forked=False`.
    """

    def __init__(self, models, *, env=None, ready=True, preexec_fn=None, forked=True, **flags):
        self._scratch = tempfile.TemporaryDirectory(prefix="softwood-test-")
        self._log = Path(self._scratch.name, "log")
        self._log.touch()
        self._ready = ready
        self._preexec_fn = preexec_fn
        plain = all(name.startswith("SOFTWOOD_") for name in env or ()) and not preexec_fn
        self._forked = forked and plain and flags.get("workers", 1) == 1
        self.models = Path(models)
        self.flags = {"state": Path(self._scratch.name, "state.db"), "poll_seconds": 0.1, **flags}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SOFTWOOD_")}
        self.env = {**inherited, "TMPDIR": self._scratch.name, **(env or {})}
        self.process = self.client = self.url = self.port = None

    @property
    def pid(self):
        return self.process.pid

    @property
    def grpc_port(self):
        return [line["grpc_port"] for line in self.logs() if "grpc_port" in line][-1]

    def start(self):
        command = ["serve", str(self.models)]
        for name, value in {"port": 0, **self.flags}.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        seen = len(self.logs())
        self.process = self._launch(command)
        try:
            self.port = eventually(lambda: self._port_after(seen), 120)
            self.url = f"http://127.0.0.1:{self.port}"
            self.client = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
            eventually(self._answers, 600)  # A first start compiles, and others may share the core.
        except BaseException:
            self.kill()
            raise
        return self

    def _launch(self, command):
        if self._forked:
            return Forked(command, self.env, self._log)
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "softwood", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
                preexec_fn=self._preexec_fn,
            )

    def _check_running(self):
        assert self.process.poll() is None, f"the server ended:\n{self.log_text()}"

    def _port_after(self, seen):
        self._check_running()
        return next((line["port"] for line in self.logs()[seen:] if "port" in line), None)

    def _answers(self):
        self._check_running()
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/readyz" if self._ready else "/healthz").status_code == 200

    def log_text(self):
        return self._log.read_text()

    def logs(self):
        """The complete JSON lines logged so far, over all starts."""
        lines = self.log_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def stop(self):
        """SIGTERM, then wait. Returns the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        """`kill -9` the server and its workers."""
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()
        if self.client:
            self.client.close()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self._scratch.cleanup()
            raise

    def __exit__(self, *_):
        self.kill()
        self._scratch.cleanup()
