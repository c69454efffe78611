"""A command's standard output, which either takes all that is written or raises."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

from softwood.errors import SoftwoodError, quoted


@contextmanager
def checked_output() -> Iterator[None]:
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
