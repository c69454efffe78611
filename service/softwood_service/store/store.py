"""The example store at `--state`: finding it, opening it, and its transactions."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from softwood.errors import SettingError
from softwood.versions import versions
from softwood_service.store.database import Database, Execute, StoreRefused, StoreUnavailable
from softwood_service.store.examples import Head, Reader, Subject, Writer
from softwood_service.store.migrations import is_migrated, migrate
from softwood_service.store.sqlite import FILE_NAME, SQLite

_POSTGRESQL = ("postgresql://", "postgres://")
# Other ways to name a database. Each is also a valid file name, where nobody would look for it.
_NOT_A_PATH = re.compile(
    r"://|^\s*(postgres(ql)?|sqlite|file|jdbc):|^:memory:$"
    r"|(^|[\s;])(host(addr)?|port|dbname|user|password|service|server|database)\s*=",
    re.IGNORECASE,
)
_FAILED_WRITE_SECONDS = 300.0


def find_state(given: str | None, models: Path) -> str:
    """What `--state` means for this models folder. Raises SettingError.

    By default it is the one store that is beside the folder, in it, or in the working directory.
    A new one goes beside it, so that it does not depend on where a command is run, and no sync or
    image build deletes or copies it. If that place is read-only, it goes in the working directory.
    """
    if given:
        _check_state(given)
        return given
    models, here = Path(os.path.normpath(models.absolute())), Path.cwd()
    folders = [models.parent, models, here]
    if versions(models):  # One model is served, which may be in a models folder.
        folders.insert(0 if models.parent.parent == here else 1, models.parent.parent)
    found = {(each / FILE_NAME).resolve() for each in folders if os.path.lexists(each / FILE_NAME)}
    if len(found) > 1:
        places = " and ".join(map(str, sorted(found)))
        raise SettingError(f"there are example stores at {places}; choose one with --state")
    home = folders[0] if os.access(folders[0], os.W_OK) else here
    return str(found.pop() if found else home / FILE_NAME)


def _check_state(state: str) -> None:
    # The message does not quote it, since it may hold a password.
    if not state.startswith(_POSTGRESQL) and _NOT_A_PATH.search(state):
        raise SettingError(
            "--state must be the path of a file, or a URL such as"
            " postgresql://user:password@host/database"
        )


class Store:
    """The store at `state`, a file's path or a PostgreSQL URL. The first write creates it.

    Whatever keeps it from being read or written raises StoreUnavailable.
    """

    def __init__(self, state: str) -> None:
        self._state = state
        self._lock = threading.Lock()
        self._migrated = False
        self._stamp = b""
        self._revisions: dict[str, int] = {}
        self._failed_at: dict[str, float] = {}  # By lock, if the last write under it failed.

    @cached_property
    def database(self) -> Database:
        """Getting it connects to nothing."""
        try:
            _check_state(self._state)
        except SettingError as error:
            raise StoreRefused(str(error)) from None
        if not self._state.startswith(_POSTGRESQL):
            return SQLite(Path(self._state))
        try:
            from softwood_service.store.postgres import PostgreSQL
        except ImportError as error:
            raise StoreRefused(
                "a PostgreSQL store needs its driver: install softwood with the [postgres] extra"
            ) from error
        return PostgreSQL(self._state)

    def exists(self) -> bool:
        return self._migrated or self.database.exists()

    @contextmanager
    def transaction(self, lock: str | None = None, shared: bool = False) -> Iterator[Execute]:
        """On tables of the present schema. It may write if it has a `lock`."""
        try:
            if not self._migrated:
                self._migrate()
            with self.database.read() if lock is None else self.database.write(lock, shared) as run:
                # Asked every time: another server may have migrated it, or a backup may be back.
                if not is_migrated(run):
                    self._migrated = False
                    raise StoreUnavailable("the example store went back to an older schema")
                yield run
        except StoreUnavailable as error:
            if lock is not None and not isinstance(error, StoreRefused):
                self._failed_at[lock] = time.monotonic()
            raise
        if lock is not None:
            self._failed_at.pop(lock, None)

    def looking(self) -> AbstractContextManager[Execute]:
        """A transaction that only reads, and finds no rows where a store has yet to be made."""
        return self.transaction() if self.exists() else nullcontext(lambda *_: [])

    def takes_writes(self) -> bool:
        """False after a write has failed, until one of its kind succeeds or five minutes pass.

        A trial write would not tell: on a full disk, a small one may fit where lessons do not.
        """
        recent = time.monotonic() - _FAILED_WRITE_SECONDS
        return all(at < recent for at in list(self._failed_at.values()))

    @contextmanager
    def read(self, subject: Subject) -> Iterator[Reader]:
        known = self._revisions.get(subject.name, 0)
        with self.looking() as run:
            reader = Reader(run, subject)
            if reader.head.revision < known:  # The store has gone back.
                self._revisions[subject.name] = reader.head.revision
            yield reader

    @contextmanager
    def write(self, subject: Subject) -> Iterator[Writer]:
        with self.transaction(subject.name) as run:
            yield (writer := Writer(self.database, run, subject))
        with self._lock:
            known = self._revisions.get(subject.name, 0)
            self._revisions[subject.name] = max(known, writer.head.revision)

    def heads(self) -> dict[str, Head]:
        """The end of the log of every name that has been taught."""
        with self.looking() as run:
            found = run("SELECT name, revision, taught, chain FROM softwood_models")
        return {name: Head(*head) for name, *head in found}

    def known_revision(self, name: str) -> int:
        """The last revision written by this process, or to its SQLite file. Takes microseconds."""
        database = self.database
        if not self._migrated:
            # Opening can take long, so a file that has just appeared only counts as news.
            return int(isinstance(database, SQLite) and os.access(database.file, os.F_OK))
        if (stamp := database.stamp()) != self._stamp:
            self._stamp = stamp
            with suppress(StoreUnavailable):
                for each, head in self.heads().items():
                    if isinstance(head.revision, int):
                        self._revisions[each] = head.revision
        return self._revisions.get(name, 0)

    def close(self) -> None:
        with suppress(StoreUnavailable):
            self.database.close()

    def _migrate(self) -> None:
        with self._lock:
            if not self._migrated:
                try:
                    migrate(self.database)
                except StoreUnavailable:
                    self.database.close()
                    raise
                self._migrated = True
