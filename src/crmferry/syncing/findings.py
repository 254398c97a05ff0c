"""What an audit has found so far."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from crmferry.summaries.sync import Difference, TableAudit
from crmferry.syncing.copy.store import RowDiff

Kind = Literal["missing", "extra", "different"]
_NAMED = 1000


@dataclass
class Findings:
    repair: bool
    tables: dict[str, TableAudit]
    needs_sync: list[str]
    pending: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By object table, the records that have changed since the last sync. Their links may have too."""

    def of(self, table: str) -> TableAudit:
        return self.tables.setdefault(table, TableAudit())

    def note_unfinished(self, tables: Iterable[str]) -> None:
        """Name the tables whose first load was cut short, unless the repair is about to finish it."""
        if not self.repair:
            self.needs_sync += (f"The first load of {name} is unfinished" for name in dict.fromkeys(tables))

    def add(self, table: str, kind: Kind, key: dict[str, object], columns: Sequence[str] = ()) -> None:
        found = self.of(table)
        setattr(found, kind, getattr(found, kind) + 1)
        if len(found.differences) < _NAMED:
            found.differences.append(Difference(kind=kind, key=key, columns=list(columns)))

    def add_rows(
        self, diff: RowDiff, is_pending: Callable[[Kind, Mapping[str, Any]], bool] = lambda kind, row: False
    ) -> None:
        table = diff.table
        kinds: dict[Kind, Sequence[Sequence[object]]] = {
            "missing": diff.missing,
            "extra": diff.extra,
            "different": diff.different,
        }
        for kind, rows in kinds.items():
            for row in rows:
                cells = dict(zip(table.by_name, row, strict=True))
                if is_pending(kind, cells):
                    self.of(table.name).pending += 1
                else:
                    self.add(table.name, kind, {name: cells[name] for name in table.key})
