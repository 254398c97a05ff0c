"""A push's rows, verdicts and writes, in a temporary database, so that memory does not grow with the source."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from crmferry.pushing.plan import Action, Write, decode_write, encode
from crmferry.summaries.push import Status, Verdict

_PAGE = 1000


class Line(NamedTuple):
    """One row, as far as it can be planned alone."""

    row: int
    status: Status
    id: int | None = None
    message: str = ""
    write: Write | None = None


class Worksheet:
    def __init__(self) -> None:
        # SQLite keeps a database with no name in a private file, which is gone however the process ends.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -65536;
            CREATE TABLE verdicts (row INTEGER PRIMARY KEY, status TEXT, id INTEGER, message TEXT);
            CREATE TABLE drafts (row INTEGER PRIMARY KEY, unit TEXT, write BLOB);
            CREATE TABLE writes (row INTEGER PRIMARY KEY, action TEXT, write BLOB);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, lines: Sequence[Line]) -> None:
        self.judge(line[:4] for line in lines)
        drafts = ((line.row, line.write.unit, encode(line.write)) for line in lines if line.write)
        self._db.executemany("INSERT INTO drafts VALUES (?, ?, ?)", drafts)

    def judge(self, verdicts: Iterable[tuple[int, Status, int | None, str]]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?)", verdicts)

    def reject(self, write: Write, message: str) -> None:
        self.judge((row, "rejected", write.id, message) for row in write.rows)

    def amend(
        self, rows: Iterable[int], *, status: Status | None = None, id_: int | None = None, note: str = ""
    ) -> None:
        """Change what is given of these rows' verdicts, and add the note to their messages."""
        self._db.executemany(
            "UPDATE verdicts SET status = coalesce(?, status), id = coalesce(?, id), "
            "message = trim(message || ?) WHERE row = ?",
            ((status, id_, note and f" {note}", row) for row in rows),
        )

    def drafts(self) -> Iterator[list[tuple[int, Write]]]:
        """For each record, what each of its rows asks for, in their order."""
        found = self._db.execute("SELECT unit, row, write FROM drafts ORDER BY unit, row")
        for _, group in groupby(found, key=lambda draft: draft[0]):
            yield [(row, decode_write(write)) for _, row, write in group]

    def plan(self, write: Write) -> None:
        self._db.execute("INSERT INTO writes VALUES (?, ?, ?)", (write.rows[0], write.action, encode(write)))

    def planned(self) -> dict[Action, int]:
        return dict(self._db.execute("SELECT action, count(*) FROM writes GROUP BY action"))

    def take(self, action: Action) -> Iterator[Write]:
        """The writes of one kind, in the order of the source."""
        query = "SELECT row, write FROM writes WHERE row > ? AND action = ? ORDER BY row LIMIT ?"
        after = -1
        while page := self._db.execute(query, (after, action, _PAGE)).fetchall():
            after = page[-1][0]
            yield from (decode_write(write) for _, write in page)

    def take_sample(self, action: Action, size: int) -> list[Write]:
        """Some writes from all over the source, which `take` will then pass over."""
        found = self._db.execute("SELECT row FROM writes WHERE action = ? ORDER BY row", (action,))
        rows = [row for (row,) in found]
        taken = (rows[at * len(rows) // size] for at in range(size)) if len(rows) > size else rows
        query = "DELETE FROM writes WHERE row = ? RETURNING write"
        return [decode_write(self._db.execute(query, (row,)).fetchall()[0][0]) for row in taken]

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT status, count(*) FROM verdicts GROUP BY status"))

    def verdicts(self, *statuses: Status, limit: int = -1) -> Iterator[Verdict]:
        """In the order of the source: all, or those with one of these statuses."""
        condition = f"status IN ({', '.join('?' * len(statuses))})" if statuses else "true"
        found = self._db.execute(
            f"SELECT * FROM verdicts WHERE {condition} ORDER BY row LIMIT ?", (*statuses, limit)
        )
        return (
            Verdict(row=row, status=status, id=id_, message=message) for row, status, id_, message in found
        )
