"""The `softwood` command, which finds its subcommands and turns their errors into messages."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib.metadata import entry_points
from typing import Any

import click

from softwood.errors import SoftwoodError, quoted


@contextmanager
def _checked_output() -> Iterator[None]:
    """Turn what the system refuses, such as a full disk or too long a path, into a message."""
    with ExitStack() as stack:
        if sys.stdout is None:  # closed from the start, and click would silently write nothing
            unwritable = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
            stack.enter_context(redirect_stdout(stack.enter_context(unwritable)))
        elif isinstance(raw := getattr(sys.stdout, "buffer", None), io.FileIO):
            # Unbuffered, as under PYTHONUNBUFFERED, a write may take only a part and not say so.
            buffered = os.fdopen(os.dup(raw.fileno()), "w", 1, sys.stdout.encoding)
            stack.enter_context(redirect_stdout(stack.enter_context(buffered)))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            yield
            sys.stdout.flush()
        except OSError as error:
            raise SoftwoodError(_message(error)) from None
        finally:
            _discard_unwritten()


def _discard_unwritten() -> None:
    """Python would try again as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _message(error: OSError) -> str:
    if error.filename is not None:
        return f"{quoted(str(error.filename))}: {error.strerror}"
    if error.errno in (errno.EPIPE, errno.EBADF):
        return "standard output is closed, so the output is incomplete"
    if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
        return f"the output is incomplete: {error.strerror}"
    return str(error.strerror or error)


class _Commands(click.Group):
    """Finds commands by entry point, so that the core imports neither training nor the service."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="softwood.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group="softwood.commands", name=cmd_name):
            command: click.Command = entry.load()
            return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        with _checked_output():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="softwood")
def softwood() -> None:
    """Train, serve, explain and teach soft decision forests and boundary trees."""


def main() -> None:
    # At Python's default of 700, collections take a sixth of the time that imports do.
    gc.set_threshold(20_000)
    # Nor is there a need to search all that was imported for garbage as the process ends.
    atexit.register(gc.freeze)
    try:
        softwood(prog_name="softwood")
    except SoftwoodError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
