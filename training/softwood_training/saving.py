"""Writing one output file, whole or not at all."""

import contextlib
import uuid
from pathlib import Path

from softwood.errors import SettingError


def write_whole(path: Path, content: bytes) -> None:
    """A full disk leaves any earlier file of that name as it was."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise SettingError(f"cannot write {path}: {error.strerror}") from None
