"""What a sync, an audit and an estimate may ask of each way of following tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from crmferry.hubspot.types import ObjectType
from crmferry.options.sync import SyncOptions
from crmferry.syncing.copy.migration import Migration
from crmferry.syncing.copy.store import TableCopy
from crmferry.syncing.findings import Findings
from crmferry.syncing.forecast import Forecast
from crmferry.syncing.run import Run
from crmferry.syncing.state import CopySettings
from crmferry.syncing.sweep import Stale
from crmferry.tables.definition import Definition

D = TypeVar("D", bound=Definition)
C = TypeVar("C", bound=TableCopy)


class Strategy(ABC, Generic[D, C]):
    """The tables of one run that are followed in the same way.

    A sync calls `prepare`, `plan` and `open`, then the strategy's own steps, and last `stale` for the sweep.
    An audit calls `inspect`, `open` and `audit`.
    """

    def __init__(self, run: Run, definitions: Sequence[D]) -> None:
        self.run = run
        self._definitions = list(definitions)
        self.tables: list[C] = []

    @property
    def definitions(self) -> list[D]:
        """Those that the run has not given up on."""
        return [each for each in self._definitions if not self.run.report.is_out(each.name)]

    @property
    def source_types(self) -> list[ObjectType]:
        """The types whose records are followed for these tables."""
        return []

    async def prepare(self, settings: CopySettings, options: SyncOptions) -> None:
        """Ask HubSpot what the tables should hold."""
        return

    def resend(self, migration: Migration, definition: D) -> None:
        """Have a stream be given a table again. This comes before any table is planned."""
        migration.restart(definition.name, "it is to be sent again")

    def plan(self, migration: Migration) -> None:
        """Plan the tables' columns, and keep those that can be written. This blocks."""
        self._definitions = [each for each in self.definitions if self._plan(migration, each)]

    def _plan(self, migration: Migration, definition: D) -> bool:
        return migration.fixed_table(definition.table)

    async def inspect(self, findings: Findings) -> None:
        """Take the tables as the last sync left them, and note what only another sync can mend."""
        return

    async def open(self) -> None:
        self.tables = await self.run.writer.ask(self._open)

    @abstractmethod
    def _open(self) -> list[C]:
        """The tables, which all exist by now. This blocks."""

    async def stale(self, calls: float) -> list[Stale[Any]]:
        """What a sweep that has so many calls to spend could check."""
        return []

    @abstractmethod
    async def audit(self, findings: Findings) -> None: ...

    @staticmethod
    async def estimate(forecast: Forecast) -> None:
        """Add the work of the chosen tables that have this strategy, beyond one call for each."""
        return
