"""The server's settings, each declared once: its flag and its variable come from here."""

import math
import time
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from softwood.runtime import available_threads

MIB = 1 << 20
Output = Literal["predict", "predict_proba", "scores", "label", "probabilities", "value"]


@dataclass(frozen=True)
class Settings:
    models: Path
    host: str = "127.0.0.1"
    """Address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """Port; 0 takes a free one."""
    grpc_port: Annotated[int | None, Field(ge=0, le=65535)] = None
    """Also serve gRPC, on this port."""
    grpc_connection_seconds: Annotated[float, Field(ge=0.1, le=2e6)] = 300.0
    """Ask a gRPC client to connect again after this long."""
    workers: Annotated[int, Field(ge=1)] = 1
    """Processes. One that dies is replaced."""
    threads: Annotated[int | None, Field(ge=1)] = None
    """Threads for each worker. [default: CPU quota / workers]"""
    state: str | None = None
    """The example store: an SQLite file, a folder for one, or a postgresql:// URL. [default:
    softwood.db beside DIR, or one that is in the working directory]"""
    keys: Path | None = None
    """A TOML file of named keys, read again when it changes; see `key`."""
    poll_seconds: Annotated[float, Field(ge=0.01)] = 1.0
    """How often to look for new keys, and for new versions of each 100 models."""
    drain_seconds: Annotated[int, Field(ge=0)] = 0
    """After SIGTERM, go on serving this long while not ready."""
    default_output: Output | None = None
    """Stand in for MLServer or KServe, with this as the only output of a request that names
    none. `scores` is `predict` as LightGBM gives it."""
    access_log: bool = True
    """Log a line for each request."""
    log_predictions: Annotated[float | None, Field(gt=0, allow_inf_nan=False)] = None
    """Keep every predicted row this many days, for outcomes, review and drift."""
    max_log_bytes: Annotated[int, Field(ge=1, lt=1 << 62)] = 1024 * MIB
    """Most bytes in each model's log; the oldest go first."""
    max_outcomes: Annotated[int, Field(ge=1, lt=1 << 62)] = 10_000_000
    """Most outcomes that a model keeps beyond its log."""
    max_history: Annotated[int, Field(ge=1, lt=1 << 62)] = 100_000
    """Most events kept for each key and action."""
    max_body_bytes: Annotated[int, Field(ge=1)] = 64 * MIB
    """Largest body, sent or inflated, and most values in its rows."""
    max_rows: Annotated[int, Field(ge=1)] = 100_000
    """Most rows or examples in a request."""
    max_nesting: Annotated[int, Field(ge=1, le=200)] = 32
    """Deepest nesting of JSON arrays and objects."""
    max_containers: Annotated[int, Field(ge=1)] = 4_000_000
    """Most arrays and objects in a JSON body."""
    max_image_pixels: Annotated[int, Field(ge=1)] = 25_000_000
    """Most pixels in one PNG or JPEG file."""
    max_request_pixels: Annotated[int, Field(ge=1)] = 500_000_000
    """Most pixels in all the files of one request."""
    max_work_seconds: Annotated[float, Field(gt=0)] = 300.0
    """Most processor time to embed or explain one request."""
    max_classes: Annotated[int, Field(ge=1)] = 1000
    """Most classes that teaching may give a model."""
    max_reply_bytes: Annotated[int, Field(ge=1)] = 128 * MIB
    """Largest reply of predictions or explanations."""
    max_inflight_bytes: Annotated[int, Field(ge=1)] = 256 * MIB
    """Most bytes of requests and replies that a worker holds."""
    max_queue_seconds: Annotated[float, Field(gt=0)] = 10.0
    """Longest wait for a free thread or a model that is loading."""
    max_transfer_seconds: Annotated[float, Field(gt=0)] = 120.0
    """Longest time to send headers or a body, or to read a reply."""

    @cached_property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, available_threads() // self.workers)

    def log_start(self) -> float:
        """The time before which logged predictions have expired."""
        return time.time() - (self.log_predictions or math.inf) * 86_400
