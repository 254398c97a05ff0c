"""What a ledger keeps on disk: its tables, its outbox, and a manifest that describes both."""

import contextlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pyarrow as pa

from crmferry import runtime
from crmferry.catalog.schema import ID, UNPARSED, Column, Table
from crmferry.destinations.base import BOOKKEEPING, Among
from crmferry.destinations.ledger import digests
from crmferry.destinations.ledger.outbox import Op, Outbox, TableDefinition
from crmferry.errors import DestinationError, UsageError

FORMAT = 2
_KEYS_AT_ONCE = 20_000
_OWN = Table(f"{BOOKKEEPING}ledger", (Column("key"), Column("value")), ("key",))


class Manifest(msgspec.Struct):
    format: int = FORMAT
    tables: dict[str, TableDefinition] = {}
    last_change: int = 0
    revision: str = msgspec.field(default="", name="shipped")
    """Made anew each time that the warehouse is given the sync's state."""
    claimed: set[str] = set()
    """The warehouse's stored tables that crmferry has made, or was about to."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str | None, whose: str) -> "Manifest":
        if text is None:
            return cls()
        if (found := msgspec.json.decode(text)["format"]) > FORMAT:
            raise UsageError(
                f"The ledger of {whose} has format {found}, and this crmferry reads {FORMAT}. Upgrade crmferry."
            )
        return msgspec.structs.replace(msgspec.json.decode(text, type=cls), format=FORMAT)


def is_local(name: str) -> bool:
    """Whether the table is the sync's own bookkeeping, whose changes are not delivered."""
    return name.startswith(BOOKKEEPING)


class LedgerStorage:
    def __init__(self, path: Path, whose: str, *, with_values: bool) -> None:
        from crmferry.destinations.duckdb import DuckDB  # a sync to Postgres need not wait for it

        self._whose = whose
        self._with_values = with_values
        self._clock = runtime.current().clock
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.outbox = Outbox(path / "outbox")
        self.db = DuckDB(path / "ledger.duckdb", read_only=False)
        self.db.name = f"The ledger of {whose}"
        try:
            self._return_to_last_commit()
        except BaseException:
            self.db.close()
            raise

    def _return_to_last_commit(self) -> None:
        texts = self.db.read(_OWN)["value"].to_pylist() if _OWN.name in self.db.columns() else []
        self.manifest = Manifest.decode(texts[0] if texts else None, self._whose)
        self.outbox.discard_after(self.manifest.last_change)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """A transaction over the tables, the outbox and the manifest."""
        try:
            with self.db.transaction():
                yield
                if _OWN.name not in self.db.columns():
                    self.db.create(_OWN)
                self.db.upsert(_OWN, _OWN.rows([("book", self.manifest.encode())]))
        except BaseException:
            with contextlib.suppress(DestinationError):
                self._return_to_last_commit()
            raise

    def keeps_digests(self, name: str) -> bool:
        return not self._with_values and not is_local(name)

    def held(self, table: Table) -> Table:
        """The table as the ledger keeps it."""
        is_records = UNPARSED.name in table.by_name
        return digests.digested(table) if is_records and self.keeps_digests(table.name) else table

    def send_rows(self, name: str) -> None:
        """Send all the rows of a table that the ledger keeps whole."""
        table = self.manifest.tables[name].table()
        key = table.by_name[ID.name if ID.name in table.key else table.key[0]]
        values = self.db.read(table.only([key.name]))[key.name].unique()
        for start in range(0, len(values), _KEYS_AT_ONCE):
            some = Among(key, values.slice(start, _KEYS_AT_ONCE).to_pylist())
            self.send("upsert", name, self.db.read(table, some))

    def send(self, op: Op, name: str, rows: pa.Table | None = None) -> None:
        if not is_local(name):
            self.manifest.last_change += 1
            at = datetime.fromtimestamp(self._clock(), UTC)
            self.outbox.put(self.manifest.last_change, op, self.manifest.tables[name], at, rows)

    def clear(self, name: str, columns: Mapping[str, int | None], *, retype: bool = False) -> None:
        """Have a warehouse empty these columns, after which no record there is known to be whole."""
        self.send("retype" if retype else "clear", name, pa.Table.from_pylist([columns]))
        if not self._with_values:
            self.db.retype(name, digests.WHOLE)

    def forget(self, name: str) -> None:
        del self.manifest.tables[name]
        self.db.drop(name)

    def start_over(self, manifest: Manifest, rows: Mapping[str, pa.Table]) -> None:
        """Become a ledger of this manifest, with only these rows in its tables and nothing to deliver."""
        with self.saving():
            for name in list(self.db.columns()):
                self.db.drop(name)
            self.manifest = msgspec.structs.replace(manifest, last_change=0)
            for name, definition in manifest.tables.items():
                self.db.create(held := self.held(definition.table()))
                if name in rows:
                    self.db.insert(held, rows[name])
        self.outbox.discard_after(0)
