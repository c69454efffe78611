"""The keys that a server accepts: those in its variables, and the named ones in `--keys`."""

import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from softwood.errors import SettingError, quoted


class Level(IntEnum):
    """A key's role. Each includes those below it."""

    READ = 1
    TEACH = 2
    ADMIN = 3


VARIABLES = {
    Level.READ: "SOFTWOOD_READ_KEY",
    Level.TEACH: "SOFTWOOD_TEACH_KEY",
    Level.ADMIN: "SOFTWOOD_API_KEY",
}


class Key(NamedTuple):
    name: str
    level: Level
    models: frozenset[str] | None = None
    """None allows every model."""


class Entry(BaseModel):
    """One `[[keys]]` table. A misspelt `models` must not be read as "every model"."""

    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(pattern=r"^\w[\w.@+ -]*$", max_length=100)]
    role: Literal["read", "teach", "admin"]
    models: Annotated[list[str], Field(min_length=1)] | None = None
    # Last, so that a file which is read half written cannot hold a key without its `models`.
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[Entry] = []


def digest(key: bytes) -> bytes:
    """Keys are looked up by this, so the time that a lookup takes says nothing of any key."""
    return hashlib.sha256(key).digest()


def in_variables(environment: Mapping[str, str]) -> dict[bytes, Key]:
    """By digest. Each is named after its variable, and one listed twice gets the stronger role."""
    return {
        digest(os.fsencode(key)): Key(variable, level)
        for level, variable in VARIABLES.items()
        for key in map(str.strip, re.split("[,\n]", environment.get(variable, "")))
        if key
    }


def in_file(path: Path) -> dict[bytes, Key]:
    """By digest. Raises SettingError, whose message quotes no key that was pasted there."""
    try:
        entries = _File.model_validate(tomllib.loads(path.read_text("utf-8-sig"))).keys
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join(str(at + 1 if isinstance(at, int) else at) for at in first["loc"])
        raise SettingError(f"--keys {path}: {where}: {first['msg']}") from None
    except (OSError, ValueError) as error:
        raise SettingError(f"--keys {path} cannot be read: {error}") from None
    keys: dict[bytes, Key] = {}
    for entry in entries:
        if (hashed := bytes.fromhex(entry.sha256)) in keys:
            names = f"{quoted(keys[hashed].name)} and {quoted(entry.name)}"
            raise SettingError(f"--keys {path}: {names} have the same sha256")
        if hashed == digest(b""):
            raise SettingError(f"--keys {path}: the key of {quoted(entry.name)} is empty")
        models = frozenset(entry.models) if entry.models else None
        keys[hashed] = Key(entry.name, Level[entry.role.upper()], models)
    return keys
