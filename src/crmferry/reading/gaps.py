"""The ranges of ids that a scan has yet to read, and which of them a free reader should take."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from crmferry.hubspot.records import PAGE, SEARCH_DEPTH, SEARCH_PAGE, RecordPage
from crmferry.reading.spans import END, Span

_WORTH_SPLITTING = 15 * PAGE
_SMALLEST_TO_SPLIT = 4 * PAGE
_WORTH_A_SEARCH = (PAGE + SEARCH_PAGE) // 2
_FIRST_SPLIT = 10 * PAGE
_LAST_GAPS = 10  # more would keep an export, which needs id order, waiting
# Each split moves one record into the part above it, which this leaves room for.
_SLACK = 10


@dataclass(eq=False)
class Gap:
    lo: int
    hi: int
    size: int | None = None
    """About how many records it holds, once a search has said."""
    cursor: str | None = None
    """HubSpot's own cursor for `lo`, if a list page ended there."""
    taken: int = 0
    reading: bool = False
    splitting: bool = False

    @property
    def chained(self) -> bool:
        """Whether a list can go on here even if it cannot start at any id."""
        return self.lo == 0 or self.cursor is not None

    def middle(self, deepest: int = SEARCH_DEPTH - SEARCH_PAGE) -> int:
        """The rank to split at: just under whole pages on both sides, so that no call fetches a remainder."""
        if self.size is None:
            return _FIRST_SPLIT - _SLACK
        slack = _SLACK if self.hi == END else -self.size % PAGE // 2
        return min(self.size // 2, deepest) // PAGE * PAGE - slack


class Gaps:
    """A gap is read from its low end, by one reader at a time."""

    def __init__(self, spans: Iterable[Span], size: int | None = None) -> None:
        self.all = [Gap(span.lo, span.hi, size) for span in spans]

    def free(self) -> Iterator[Gap]:
        """In the order to read them: by id, but at the end the largest first, so that all end together."""
        ending = len(self.all) < _LAST_GAPS and all(
            gap.size is not None and gap.size < _SMALLEST_TO_SPLIT for gap in self.all
        )
        gaps = sorted(self.all, key=lambda gap: -(gap.size or 0)) if ending else self.all
        return (gap for gap in gaps if not gap.reading)

    def to_search(self) -> Gap | None:
        """A search holds two list pages, so it leaves the smallest gaps to the lists if it can."""
        return min(
            self.free(), key=lambda gap: gap.size is not None and gap.size < _WORTH_A_SEARCH, default=None
        )

    def to_split(self, *, finely: bool = False) -> Gap | None:
        """The lowest large gap, which keeps the reading close to id order; or else the largest."""
        gaps = [gap for gap in self.all if not gap.splitting]
        if large := next((gap for gap in gaps if gap.size is None or gap.size >= _WORTH_SPLITTING), None):
            return large
        smallest = 2 * PAGE if finely else _SMALLEST_TO_SPLIT
        largest = max(gaps, key=lambda gap: gap.size or 0, default=None)
        return largest if largest and (largest.size or 0) >= smallest else None

    def advance(self, gap: Gap, to: int, records: int) -> Span:
        """A page has read the gap up to `to`. Returns what of that nobody else has taken meanwhile."""
        span = Span(gap.lo, min(to, gap.hi))
        gap.lo = span.hi
        gap.taken += records
        if gap.size is not None:
            gap.size = max(0, gap.size - records)
        if gap.lo == gap.hi:
            self.all.remove(gap)
        return span

    def cut(self, gap: Gap, page: RecordPage, rank: int, taken: int, *, from_top: bool) -> Span | None:
        """Take a page that begins at `rank` out of the gap, from which `taken` records were read meanwhile."""
        found = page.results
        if not found:
            gap.size = 0 if page.after else max(0, min(page.total, rank) - taken)
            return None
        beyond = None if page.known_total is None else max(0, page.total - rank - len(found) + 1)
        below: int | None
        above: int | None
        if from_top:
            found.reverse()
            hole = Span(found[0].id, found[-1].id + 1)
            below, above = beyond and max(0, beyond - taken), rank
        else:
            # The first record stays below the hole, so that reaching it shows the gap there to be read.
            hole = Span(found[0].id + 1, found[-1].id + 1)
            below, above = max(0, rank - taken), beyond
        return hole if self._split(gap, hole, below, above) and hole.lo < hole.hi else None

    def _split(self, gap: Gap, hole: Span, below: int | None, above: int | None) -> bool:
        """Take a hole out of the gap, unless its reader has got there first."""
        if hole.lo <= gap.lo or gap.lo == gap.hi:
            return False
        if hole.hi < gap.hi:
            self.all.insert(self.all.index(gap) + 1, Gap(hole.hi, gap.hi, above))
        gap.hi, gap.size = hole.lo, below
        return True
