"""Works out what each row is known by: a key, a source key or its content. This needs no call."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from crmferry.catalog.schema import ID
from crmferry.pushing.fields import Field, RowError
from crmferry.pushing.records.cell_rules import CellRules
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.draft import Draft
from crmferry.pushing.records.lookup import key_form
from crmferry.pushing.records.targets import Targets
from crmferry.pushing.sameness import digest
from crmferry.pushing.sources.base import SourceRow


def content_digest(values: Mapping[str, str], targets: list[tuple[str, ...]]) -> str:
    """What a row without a key is known by."""
    return digest(sorted(values.items()), targets)


class Identifier:
    def __init__(self, context: Context, rules: CellRules, targets: Targets) -> None:
        layout = context.layout
        self._context = context
        self._options = context.options
        self._rules = rules
        self._targets = targets
        self._source_key = layout.source_key
        self._keys = [layout.source_key] if layout.source_key else layout.keys
        self._occurrences: Counter[int] = Counter()

    def identify(self, draft: Draft) -> None:
        """Rows must come in the source's order, which is all that tells equal ones apart."""
        mode, cells = self._options.mode, draft.row.cells
        if draft.row.flaw:
            raise RowError(draft.row.flaw)
        draft.wanted = self._targets.wanted(cells)
        if key := self._key_of(draft.row):
            self._by_key(draft, key)
        elif mode == "insert" or (mode == "upsert" and self._keys[-1].column == ID):
            self._by_content(draft)
        else:
            raise self._keys[-1].error("it is blank, so nothing says which record this is.")

    def keyed_identity(self, row: SourceRow) -> str:
        """Empty for a row that has no usable key."""
        draft = Draft(row)
        with contextlib.suppress(RowError):
            if key := self._key_of(row):
                self._by_key(draft, key)
        return draft.identity

    def _key_of(self, row: SourceRow) -> Field | None:
        return next((each for each in self._keys if each.cell(row.cells) is not None), None)

    def _by_key(self, draft: Draft, key: Field) -> None:
        draft.key = key.text(key.value(key.cell(draft.row.cells)))
        if key is self._source_key:
            draft.identity = digest("source key", key.name.lower(), draft.key)
        else:
            draft.key_field = key
            draft.identity = digest("key", key.name, key_form(draft.key, key.column))
            draft.blind = self._needs_no_lookup(key)

    def _by_content(self, draft: Draft) -> None:
        draft.values = self._rules.texts(self._rules.given(draft.row.cells, exists=False), None)
        if not (draft.values or draft.wanted):
            raise RowError("The row has nothing to write.")
        content = content_digest(draft.values, self._targets.named(draft.wanted))
        short = int(content[:16], 16)  # a million of these take less memory than the digests
        self._occurrences[short] += 1
        only_this_run = [self._context.run.id] if self._options.again else []
        draft.identity = digest(content, self._occurrences[short], *only_this_run)

    def _needs_no_lookup(self, key: Field) -> bool:
        options = self._options
        # A resumed run looks, to see which rows it has written.
        if options.compare or options.mode not in ("upsert", "update") or self._context.run.is_resumed:
            return False
        return key.column == ID or (options.mode == "upsert" and self._context.lookup.is_unique(key.column))
