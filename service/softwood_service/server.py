"""Listening on the port, and running the workers under uvicorn."""

import fcntl
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from softwood.errors import MissingExtraError, SettingError
from softwood_service.api.guard import Guard
from softwood_service.auth import Access
from softwood_service.settings import Settings
from softwood_service.telemetry import logs
from softwood_service.worker_sync import SharedFile

_IDLE_SECONDS = 75  # Longer than load balancers keep a connection, so that they close it first.


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # Or a worker that dies during a health check would be waited for until the check times out.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        super().terminate_all()
        # Or the port would stay open after the workers close it, with nobody to accept.
        for listener in self.sockets:
            listener.close()


def run(settings: Settings) -> None:
    with _listen(settings.host, settings.port, "--port") as listener, ExitStack() as stack:
        if settings.grpc_port is not None:
            settings = replace(settings, grpc_port=_free_grpc_port(settings))
        shared = _share(settings, stack)
        logs.start(alone=settings.workers == 1)
        _announce(settings, listener)
        config = uvicorn.Config(
            partial(_create_app, settings, shared),
            factory=True,
            http=cast(Any, partial(Guard, settings.max_transfer_seconds, _IDLE_SECONDS)),
            ws="none",
            lifespan="on",
            workers=settings.workers,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=round(settings.max_transfer_seconds) + 1,
            timeout_worker_healthcheck=60,
        )
        if settings.workers > 1:
            _Supervisor(config, [listener]).run()
        else:
            # uvicorn raises the signal again when it has finished, which would skip our clean-up.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: sys.exit(0))
            uvicorn.Server(config).run([listener])


def _create_app(settings: Settings, shared: SharedFile) -> ASGIApp:
    # Imported here, so that a supervisor of several workers does not hold a copy too.
    from softwood_service.app import create_app

    if settings.workers > 1:
        threading.Thread(target=_end_with_supervisor, daemon=True).start()
    return create_app(settings, shared)


def _end_with_supervisor() -> None:
    """Workers that outlived a killed supervisor would keep its successor from the port."""
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)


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
    if not all(map(find_spec, ("grpc", "open_inference"))):
        raise MissingExtraError("--grpc-port", "grpc")
    with _listen(settings.host, settings.grpc_port or 0, "--grpc-port") as trial:
        port: int = trial.getsockname()[1]
    return port


def _share(settings: Settings, stack: ExitStack) -> SharedFile:
    """Prepare what the workers have in common."""
    try:
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="softwood-"))
            # systemd's cleaner passes over a folder that is locked.
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_SH)
            # Libraries read these when a worker imports them.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            os.environ.setdefault("OPENBLAS_NUM_THREADS", str(settings.threads_per_worker))
        return SharedFile()
    except OSError as error:
        raise SettingError(f"set TMPDIR to a writable folder: {error}") from None


def _announce(settings: Settings, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    ports = {"port": port} | ({"grpc_port": settings.grpc_port} if settings.grpc_port else {})
    logs.log("info", f"listening on {url}", **ports, models=str(settings.models))
    if Access(settings.host, os.environ).read_only:
        logs.log("warning", "open to the network with no key, so only reading is allowed")
