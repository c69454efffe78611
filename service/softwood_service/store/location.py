"""What `--state` names: an SQLite file, or a PostgreSQL database."""

import re
from pathlib import Path
from typing import Any

from softwood.errors import SettingError
from softwood_service.errors import StoreRefused
from softwood_service.store.database import Database
from softwood_service.store.sqlite import SQLite

_POSTGRESQL = ("postgresql://", "postgres://")
# Other ways to name a database. Each is also a valid file name, where nobody would look for it.
_NO_PATH = re.compile(
    r"://|^\s*(postgres(ql)?|sqlite|file|jdbc):|^:memory:$"
    r"|(^|[\s;])(host(addr)?|port|dbname|user|password|service|server|database)\s*=",
    re.IGNORECASE,
)


def check_state(state: str) -> None:
    """Raises SettingError, which does not quote `state`, since that may hold a password."""
    if not state.startswith(_POSTGRESQL) and _NO_PATH.search(state):
        raise SettingError(
            "--state must be the path of a file, or a URL such as"
            " postgresql://user:password@host/database"
        )


def database_at(state: str) -> Database[Any]:
    """Connects to nothing yet. Raises StoreRefused."""
    try:
        check_state(state)
    except SettingError as error:
        raise StoreRefused(str(error)) from None
    if not state.startswith(_POSTGRESQL):
        return SQLite(Path(state))
    try:
        from softwood_service.store.postgres import PostgreSQL
    except ImportError as error:
        raise StoreRefused(
            "a PostgreSQL store needs its driver: install softwood with the [postgres] extra"
        ) from error
    return PostgreSQL(state)
