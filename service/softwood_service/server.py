"""Listening on the port, and running one or several workers under uvicorn."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp

from softwood.errors import MissingExtraError, SettingError
from softwood_service.api.guard import Guard
from softwood_service.auth import Access
from softwood_service.settings import Settings
from softwood_service.telemetry import logs
from softwood_service.worker_sync import SharedFile

_IDLE_SECONDS = 75  # Longer than load balancers keep a connection, so that they close it first.
_CHECK_SECONDS = 0.5
_HUNG_CHECKS = 120  # Counted and not timed, so that a machine that was suspended kills nobody.
_FAILED_TO_START = 3  # uvicorn's exit code.


def run(settings: Settings) -> None:
    access = Access(settings.host, os.environ, settings.keys)
    with _listen(settings.host, settings.port, "--port") as listener:
        if settings.grpc_port is not None:
            settings = replace(settings, grpc_port=_free_grpc_port(settings))
        logs.start(alone=settings.workers == 1)
        _announce(settings, listener)
        if access.read_only:
            logs.log("warning", "open to the network with no key, so only reading is allowed")
        if settings.workers > 1:
            _supervise(settings, listener)
        else:
            _serve(settings, listener, SharedFile(), ())


def _serve(
    settings: Settings, listener: socket.socket, orders: SharedFile, metrics: Sequence[SharedFile]
) -> None:
    """Be a worker, until a signal comes."""

    def create() -> ASGIApp:
        # Imported here, so that a supervisor of several workers does not hold a copy too.
        from softwood_service.app import create_app

        return create_app(settings, orders, metrics)

    # uvicorn raises the signal again when it has finished, which would skip our clean-up.
    _exit_on_signal()
    if settings.workers > 1:
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
    config = uvicorn.Config(
        create,
        factory=True,
        http=cast(Any, partial(Guard, settings.max_transfer_seconds, _IDLE_SECONDS)),
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=round(settings.max_transfer_seconds) + 1,
    )
    uvicorn.Server(config).run([listener])


def _exit_on_signal() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))


def _end_with_supervisor() -> None:
    """Workers that outlived a killed supervisor would keep its successor from the port."""
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


class _Worker:
    """A worker's process, which is started again whenever it dies or hangs."""

    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        orders: SharedFile,
        metrics: Sequence[SharedFile],
    ) -> None:
        self._arguments = settings, listener, orders, metrics
        self._heartbeat = metrics[0].descriptor
        self._last_beat = 0
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.process = context.Process(target=_serve, args=self._arguments)
        self.process.start()
        self._silent_checks = 0

    def check(self) -> None:
        beat = os.fstat(self._heartbeat).st_mtime_ns
        self._silent_checks = self._silent_checks + 1 if beat == self._last_beat else 0
        self._last_beat = beat
        if (code := self.process.exitcode) is not None:
            cause = (
                f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            )
            logs.log("error", "a worker died", pid=self.process.pid, cause=cause)
            if code == _FAILED_TO_START:  # Another would fail in the same way.
                sys.exit(code)
            self._start()
        elif self._silent_checks == _HUNG_CHECKS:
            logs.log("error", "a worker has hung, and is being killed", pid=self.process.pid)
            self.process.kill()


def _supervise(settings: Settings, listener: socket.socket) -> None:
    """Keep the workers running, until a signal comes."""
    # NumPy reads this when a worker imports it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(settings.threads_per_worker))
    orders, files = SharedFile(), [SharedFile() for _ in range(settings.workers)]
    _exit_on_signal()
    try:
        workers = [
            _Worker(settings, listener, orders, files[at:] + files[:at]) for at in range(len(files))
        ]
        while True:
            time.sleep(_CHECK_SECONDS)
            for worker in workers:
                worker.check()
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        # Or the port would stay open after the workers close it, with nobody to accept.
        listener.close()
        for process in (running := multiprocessing.active_children()):
            process.terminate()
        for process in running:
            process.join()


def _listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
        return socket.socket(
            family, kind, protocol, socket.create_server(address, family=family).detach()
        )
    except (OSError, UnicodeError) as error:
        where = f"{host} port {port}"
        raise SettingError(f"cannot listen on {where}: {error}; see --host and {flag}") from None


def _free_grpc_port(settings: Settings) -> int:
    """Workers share the port by SO_REUSEPORT, which would not notice another server on it."""
    if not all(map(find_spec, ("grpc", "grpc_health", "open_inference"))):
        raise MissingExtraError("--grpc-port", "grpc")
    with _listen(settings.host, settings.grpc_port or 0, "--grpc-port") as trial:
        port: int = trial.getsockname()[1]
    return port


def _announce(settings: Settings, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    ports = {"port": port} | ({"grpc_port": settings.grpc_port} if settings.grpc_port else {})
    logs.log("info", f"listening on {url}", **ports, models=str(settings.models))
