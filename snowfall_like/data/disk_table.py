"""A table by id that lives on disk, for joining and sorting a corpus in constant memory."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from snowfall_like.base.errors import InputError


class Origin(NamedTuple):
    """Where something was read, in the order of `InputError`'s arguments."""

    path: str
    line: int | None = None

    def __str__(self) -> str:
        return self.path if self.line is None else f"{self.path}:{self.line}"


class Row(NamedTuple):
    key: str
    value: Any
    origin: Origin


class DiskTable:
    """Keys to JSON values. SQLite unlinks its file at once, so a killed process leaves none."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE rows (key BLOB PRIMARY KEY, value TEXT, origin TEXT) WITHOUT ROWID"
        )

    def __enter__(self) -> "DiskTable":
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM rows").fetchone()[0]

    def __iter__(self) -> Iterator[Row]:
        """In the order of the keys."""
        return map(_decode, self._database.execute("SELECT * FROM rows ORDER BY key"))

    def get(self, key: str) -> Row | None:
        row = self._database.execute("SELECT * FROM rows WHERE key = ?", (_encode(key),)).fetchone()
        return None if row is None else _decode(row)

    def value(self, key: str, default: Any = None) -> Any:
        return row.value if (row := self.get(key)) else default

    def put(self, key: str, value: Any, origin: Origin = Origin("")) -> None:  # noqa: B008
        row = (_encode(key), json.dumps(value), json.dumps(origin))
        try:
            self._database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", row)
        except sqlite3.OperationalError as error:
            raise OSError(f"no room for a temporary table ({error}); set TMPDIR") from None

    def add(self, key: str, value: Any, origin: Origin) -> None:
        """`put` for ids: a repeat is ignored if it says the same, and an error if it does not."""
        earlier = self.get(key)
        if earlier is None:
            self.put(key, value, origin)
        elif json.dumps(earlier.value) != json.dumps(value):
            message = f"the id {key!r} stands for something else at {earlier.origin}"
            raise InputError(f"{message}; rename or remove one of the two", *origin)


def _encode(key: str) -> bytes:
    # A file name need not be valid Unicode.
    return key.encode("utf-8", "surrogatepass")


def _decode(row: tuple[bytes, str, str]) -> Row:
    key, value, origin = row
    return Row(key.decode("utf-8", "surrogatepass"), json.loads(value), Origin(*json.loads(origin)))
