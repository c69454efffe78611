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


@dataclass(frozen=True)
class Settings:
    models: Path
    host: Annotated[str, Field(description="Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535, description="Port; 0 takes a free one.")] = 8000
    grpc_port: Annotated[
        int | None, Field(ge=0, le=65535, description="Also serve gRPC, on this port.")
    ] = None
    grpc_connection_seconds: Annotated[
        float,
        Field(ge=0.1, le=2e6, description="Ask a gRPC client to connect again after this long."),
    ] = 300.0
    workers: Annotated[int, Field(ge=1, description="Processes. One that dies is replaced.")] = 1
    threads: Annotated[
        int | None,
        Field(ge=1, description="Threads for each worker. [default: CPU quota / workers]"),
    ] = None
    state: Annotated[
        str | None,
        Field(
            description="The example store: an SQLite file, a folder for one, or a postgresql://"
            " URL. [default: softwood.db beside DIR, or one that is in the working directory]"
        ),
    ] = None
    keys: Annotated[
        Path | None,
        Field(description="A TOML file of named keys, read again when it changes; see `key`."),
    ] = None
    poll_seconds: Annotated[
        float, Field(ge=0.01, description="How often to look for new versions and keys.")
    ] = 1.0
    drain_seconds: Annotated[
        int, Field(ge=0, description="After SIGTERM, go on serving this long while not ready.")
    ] = 0
    default_output: Annotated[
        Literal["predict", "predict_proba", "label", "probabilities", "value"] | None,
        Field(
            description="Stand in for MLServer or KServe, with this as the only output of a request"
            " that names none."
        ),
    ] = None
    access_log: Annotated[bool, Field(description="Log a line for each request.")] = True
    log_predictions: Annotated[
        float | None,
        Field(
            gt=0,
            allow_inf_nan=False,
            description="Keep every predicted row this many days, for outcomes, review and drift.",
        ),
    ] = None
    max_log_bytes: Annotated[
        int,
        Field(ge=1, lt=1 << 62, description="Most bytes in each model's log; the oldest go first."),
    ] = 1024 * MIB
    max_outcomes: Annotated[
        int,
        Field(ge=1, lt=1 << 62, description="Most outcomes that a model keeps beyond its log."),
    ] = 10_000_000
    max_history: Annotated[
        int, Field(ge=1, lt=1 << 62, description="Most events kept for each key and action.")
    ] = 100_000
    max_body_bytes: Annotated[
        int, Field(ge=1, description="Largest body, sent or inflated, and most values in its rows.")
    ] = 64 * MIB
    max_rows: Annotated[int, Field(ge=1, description="Most rows or examples in a request.")] = (
        100_000
    )
    max_nesting: Annotated[
        int, Field(ge=1, le=200, description="Deepest nesting of JSON arrays and objects.")
    ] = 32
    max_containers: Annotated[
        int, Field(ge=1, description="Most arrays and objects in a JSON body.")
    ] = 4_000_000
    max_image_pixels: Annotated[
        int, Field(ge=1, description="Most pixels in one PNG or JPEG file.")
    ] = 25_000_000
    max_request_pixels: Annotated[
        int, Field(ge=1, description="Most pixels in all the files of one request.")
    ] = 500_000_000
    max_work_seconds: Annotated[
        float, Field(gt=0, description="Most processor time to embed or explain one request.")
    ] = 300.0
    max_classes: Annotated[
        int, Field(ge=1, description="Most classes that teaching may give a model.")
    ] = 1000
    max_reply_bytes: Annotated[
        int, Field(ge=1, description="Largest reply of predictions or explanations.")
    ] = 128 * MIB
    max_inflight_bytes: Annotated[
        int, Field(ge=1, description="Most bytes of requests and replies that a worker holds.")
    ] = 256 * MIB
    max_queue_seconds: Annotated[
        float, Field(gt=0, description="Longest wait for a free thread or a model that is loading.")
    ] = 10.0
    max_transfer_seconds: Annotated[
        float,
        Field(gt=0, description="Longest time to send headers or a body, or to read a reply."),
    ] = 120.0

    @cached_property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, available_threads() // self.workers)

    def log_start(self) -> float:
        """The time before which logged predictions have expired."""
        return time.time() - (self.log_predictions or math.inf) * 86_400
