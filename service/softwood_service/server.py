"""Listening on the port, and running the workers under uvicorn."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from softwood.errors import SettingError
from softwood_service.auth import Access
from softwood_service.http.connection import Connection
from softwood_service.settings import Settings
from softwood_service.telemetry import logs


def run(settings: Settings) -> None:
    with _listen(settings) as listener, _shared_folder() as shared:
        logs.start()
        _announce(settings, listener)
        config = uvicorn.Config(
            partial(_create_app, settings, Path(shared)),
            factory=True,
            http=Connection,
            ws="none",
            lifespan="on",
            workers=settings.workers,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than balancers keep theirs, so they close first.
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=round(settings.max_transfer_seconds) + 1,
            timeout_worker_healthcheck=60,
        )
        if settings.workers > 1:
            # Libraries read these when a worker imports them.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
            os.environ.setdefault("OPENBLAS_NUM_THREADS", str(settings.threads_per_worker))
            Multiprocess(config, [listener]).run()
        else:
            # uvicorn raises the signal again when it has finished, which would skip our clean-up.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: sys.exit(0))
            uvicorn.Server(config).run([listener])


def _create_app(settings: Settings, shared: Path) -> ASGIApp:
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


def _listen(settings: Settings) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM
        )[0]
        # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
        return socket.socket(
            family, kind, protocol, socket.create_server(address, family=family).detach()
        )
    except (OSError, UnicodeError) as error:
        where = f"{settings.host} port {settings.port}"
        raise SettingError(f"cannot listen on {where}: {error}; see --host and --port") from None


def _shared_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="softwood-")
    except OSError as error:
        raise SettingError(f"set TMPDIR to a writable folder: {error}") from None


def _announce(settings: Settings, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logs.log("info", f"listening on {url}", port=port, models=str(settings.models))
    if Access(settings.host, os.environ).read_only:
        logs.log("warning", "open to the network with no key, so only reading is allowed")
