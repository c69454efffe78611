"""Stored values that show when they are damaged: SQLite, and often PostgreSQL, checks nothing.

A sealed value is the CRC-32 of its content and the content's length, each as eight hexadecimal
digits, then the content, then any number of spaces.
"""

import zlib
from contextlib import suppress

from softwood_service.teaching.errors import StoreDamaged

_HEADER = 16


def seal(content: bytes, size: int = 0) -> bytes:
    """Padded to `size` bytes, so that it can overwrite an older value exactly where that lies."""
    return (_header(content) + content).ljust(size)


def unseal(stored: object, what: str) -> bytes:
    """The content of a text or a blob. Raises StoreDamaged, which names `what`."""
    value = stored.encode() if isinstance(stored, str) else stored
    if isinstance(value, bytes):
        with suppress(ValueError):
            content = value[_HEADER : _HEADER + int(value[8:_HEADER], 16)]
            if value.startswith(_header(content)):
                return content
    raise StoreDamaged(f"{what} do not match their checksum")


def _header(content: bytes) -> bytes:
    return b"%08x%08x" % (zlib.crc32(content), len(content))
