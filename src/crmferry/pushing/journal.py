"""What pushes from this machine have done to one account: each intent before it is sent, each outcome after."""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from crmferry.pushing.plan import Action, Link, Write, decode_link, decode_write, encode
from crmferry.summaries.push import PastRun, Verdict

FORMAT = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    run TEXT PRIMARY KEY, object TEXT, mode TEXT, source TEXT, signature TEXT,
    started REAL, finished INTEGER DEFAULT 0, undone INTEGER DEFAULT 0, counts TEXT DEFAULT '{{}}');
CREATE TABLE IF NOT EXISTS writes (
    run TEXT, unit TEXT, action TEXT, done INTEGER, record_id INTEGER, at REAL, write BLOB, UNIQUE (run, unit));
CREATE INDEX IF NOT EXISTS writes_in_doubt ON writes (run) WHERE NOT done;
CREATE INDEX IF NOT EXISTS writes_by_run ON writes (run);
CREATE TABLE IF NOT EXISTS links (run TEXT, record_id INTEGER, link BLOB, UNIQUE (run, record_id, link));
CREATE TABLE IF NOT EXISTS problems (run TEXT, row INTEGER, status TEXT, record_id INTEGER, message TEXT);
CREATE TABLE IF NOT EXISTS identities (object TEXT, identity TEXT, record_id INTEGER, PRIMARY KEY (object, identity))
    WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PAGE = 1000

Pushed = dict[tuple[int, datetime | None], dict[str, str]]
"""Values by record, and by its date in the export. A row that was added to the export has none."""


class Entry(NamedTuple):
    run: str
    at: datetime
    done: bool
    write: Write


class Journal:
    def __init__(self, db: sqlite3.Connection, account_id: int) -> None:
        self._db = db
        self._account_id = account_id

    def _change(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._db:
            self._db.executemany(sql, rows)

    def expire(self, before: datetime) -> None:
        """Drop old runs with their values. Identities are digests, and stay."""
        old = self._db.execute("SELECT run FROM runs WHERE started < ?", (before.timestamp(),)).fetchall()
        if not old:
            return
        for table in ("writes", "links", "problems", "runs"):
            self._change(f"DELETE FROM {table} WHERE run = ?", old)

    # Runs

    def unfinished(self, signature: str) -> str | None:
        """The run of this very command that a crash or a lost answer has left open."""
        found = self._db.execute(
            "SELECT run FROM runs WHERE signature = ? AND NOT (finished OR undone) ORDER BY started DESC",
            (signature,),
        )
        return next((run for (run,) in found), None)

    @staticmethod
    def new_run(now: datetime) -> str:
        return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"

    def begin(self, run: str, *, table: str, mode: str, source: str, signature: str, now: datetime) -> None:
        sql = "INSERT OR IGNORE INTO runs (run, object, mode, source, signature, started) VALUES (?, ?, ?, ?, ?, ?)"
        self._change(sql, [(run, table, mode, source, signature, now.timestamp())])

    def finish(self, run: str, counts: Mapping[str, int], problems: Iterable[Verdict]) -> None:
        """A run with unconfirmed rows stays open, for the same command to take up."""
        with self._db:
            self._db.execute("DELETE FROM problems WHERE run = ?", (run,))
            rows = ((run, each.row, each.status, each.id, each.message) for each in problems)
            self._db.executemany("INSERT INTO problems VALUES (?, ?, ?, ?, ?)", rows)
            outcome = (not counts.get("unconfirmed"), msgspec.json.encode(counts).decode(), run)
            self._db.execute("UPDATE runs SET finished = ?, counts = ? WHERE run = ?", outcome)

    def mark_undone(self, run: str) -> None:
        self._change("UPDATE runs SET undone = 1 WHERE run = ?", [(run,)])

    def runs(self) -> list[PastRun]:
        found = self._db.execute(
            "SELECT run, object, mode, source, started, finished, undone, counts FROM runs ORDER BY rowid DESC"
        )
        return [
            PastRun(
                run=run,
                account_id=self._account_id,
                object=table,
                mode=mode,
                source=source,
                started=datetime.fromtimestamp(started, UTC),
                finished=bool(finished),
                undone=bool(undone),
                **msgspec.json.decode(counts),
            )
            for run, table, mode, source, started, finished, undone, counts in found
        ]

    def wrote(self, run: str) -> bool:
        sql = "SELECT EXISTS (SELECT 1 FROM writes WHERE run = ?1) OR EXISTS (SELECT 1 FROM links WHERE run = ?1)"
        return bool(self._db.execute(sql, (run,)).fetchone()[0])

    def problems(self, run: str) -> list[Verdict]:
        found = self._db.execute("SELECT row, status, record_id, message FROM problems WHERE run = ?", (run,))
        return [
            Verdict(row=row, status=status, id=id_, message=message) for row, status, id_, message in found
        ]

    # Writes

    def intend(self, run: str, writes: Sequence[Write], now: datetime) -> None:
        self._store(run, writes, now, done=False)

    def confirm(self, run: str, writes: Sequence[Write], now: datetime) -> None:
        """The writes are made, and hold the record's id and the values as HubSpot stored them."""
        self._store(run, writes, now, done=True)

    def _store(self, run: str, writes: Sequence[Write], now: datetime, *, done: bool) -> None:
        rows = []
        for write in writes:
            if write.action == "update":
                write = self._merged_with_earlier(run, write)
            rows.append((run, write.unit, write.action, done, write.id, now.timestamp(), encode(write)))
        with self._db:
            self._db.executemany(
                "INSERT INTO writes VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (run, unit) DO UPDATE SET "
                "action = excluded.action, done = max(done, excluded.done), record_id = excluded.record_id, "
                "at = excluded.at, write = excluded.write",
                rows,
            )
            if done:
                self._db.executemany(
                    "INSERT OR REPLACE INTO identities SELECT object, ?, ? FROM runs WHERE run = ?",
                    ((identity, write.id, run) for write in writes for identity in write.identities),
                )

    def _merged_with_earlier(self, run: str, write: Write) -> Write:
        """A resumed run keeps the first old values."""
        sql = "SELECT write FROM writes WHERE run = ? AND unit = ?"
        found = self._db.execute(sql, (run, write.unit)).fetchone()
        if not found:
            return write
        earlier = decode_write(found[0])
        old = None if write.old is None or earlier.old is None else write.old | earlier.old
        return msgspec.structs.replace(write, values=earlier.values | write.values, old=old)

    def withdraw(self, run: str, writes: Iterable[Write]) -> None:
        """The writes are known not to have been made."""
        self._change(
            "DELETE FROM writes WHERE run = ? AND unit = ? AND NOT done",
            ((run, each.unit) for each in writes),
        )

    def _entries(self, condition: str, *values: object) -> Iterator[Entry]:
        sql = f"SELECT rowid, run, at, done, write FROM writes WHERE {condition} AND rowid > ? ORDER BY rowid LIMIT ?"
        after = 0
        while page := self._db.execute(sql, (*values, after, _PAGE)).fetchall():
            after = page[-1][0]
            for _, run, at, done, write in page:
                yield Entry(run, datetime.fromtimestamp(at, UTC), bool(done), decode_write(write))

    def entries(self, run: str, action: Action) -> Iterator[Entry]:
        return self._entries("run = ? AND action = ?", run, action)

    def _runs_of(self, table: str) -> list[str]:
        return [run for (run,) in self._db.execute("SELECT run FROM runs WHERE object = ?", (table,))]

    def doubtful_creates(self, table: str) -> list[Entry]:
        condition = "run = ? AND NOT done AND action = 'create'"
        return [entry for run in self._runs_of(table) for entry in self._entries(condition, run)]

    def written_since(self, table: str, since: datetime) -> Iterator[Write]:
        for run in self._runs_of(table):
            recent = self._entries("run = ? AND record_id IS NOT NULL AND at >= ?", run, since.timestamp())
            yield from (entry.write for entry in recent)

    def created_ids(self, table: str) -> set[int]:
        sql = "SELECT record_id FROM writes JOIN runs USING (run) WHERE object = ? AND action = 'create' AND done"
        return {id_ for (id_,) in self._db.execute(sql, (table,))}

    def confirmed(self, run: str) -> set[int]:
        sql = "SELECT record_id FROM writes WHERE run = ? AND done"
        return {id_ for (id_,) in self._db.execute(sql, (run,))}

    def keyless_creates(self, run: str) -> Iterator[Entry]:
        """Those that were made of rows that are known only by their content."""
        made = (entry for entry in self.entries(run, "create") if entry.done)
        return (entry for entry in made if not entry.write.key and len(entry.write.identities) == 1)

    def pushed_from(self, table: str, source: str) -> Pushed:
        """The values that pushes of an export have written and that are not undone, the latest for each cell."""
        sql = "SELECT run FROM runs WHERE object = ? AND source = ? AND NOT undone ORDER BY rowid"
        pushed: Pushed = {}
        for (run,) in self._db.execute(sql, (table, source)).fetchall():
            updates = (entry for entry in self.entries(run, "update") if entry.done and entry.write.exported)
            for *_, write in chain(self.keyless_creates(run), updates):
                if write.id:
                    pushed.setdefault((write.id, write.exported), {}).update(write.values)
        return pushed

    def actions(self, run: str) -> dict[int, Action]:
        """What the run has done, or may have done, to each record."""
        linked = self._db.execute("SELECT record_id, 'update' FROM links WHERE run = ?", (run,))
        sql = "SELECT record_id, action FROM writes WHERE run = ? AND record_id IS NOT NULL ORDER BY action = 'create'"
        return dict([*linked, *self._db.execute(sql, (run,))])

    # Links

    def intend_links(self, run: str, links: Iterable[tuple[int, Link]]) -> None:
        self._change(
            "INSERT OR IGNORE INTO links VALUES (?, ?, ?)", ((run, id_, encode(link)) for id_, link in links)
        )

    def links(self, run: str) -> list[tuple[int, Link]]:
        found = self._db.execute("SELECT record_id, link FROM links WHERE run = ?", (run,))
        return [(id_, decode_link(link)) for id_, link in found]

    # Identities

    def remembered(self, table: str, identities: Iterable[str]) -> dict[str, int]:
        sql = "SELECT identity, record_id FROM identities WHERE object = ? AND identity = ?"
        return dict(found for identity in identities for found in self._db.execute(sql, (table, identity)))

    def remember(self, table: str, identity: str) -> None:
        self._change("INSERT OR IGNORE INTO identities VALUES (?, ?, 0)", [(table, identity)])
