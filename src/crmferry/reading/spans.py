"""Ranges of record ids."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

END = 2**63 - 1


class Span(NamedTuple):
    """The ids from `lo` up to, but without, `hi`."""

    lo: int
    hi: int

    def holds(self, id_: int) -> bool:
        return self.lo <= id_ < self.hi

    def without(self, other: "Span") -> list["Span"]:
        parts = Span(self.lo, min(self.hi, other.lo)), Span(max(self.lo, other.hi), self.hi)
        return [part for part in parts if part.lo < part.hi]


EVERYTHING = Span(0, END)


def joined(spans: Iterable[Span]) -> list[Span]:
    """The same ids in order, in as few spans as can hold them."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.lo <= result[-1].hi:
            result[-1] = Span(result[-1].lo, max(result[-1].hi, span.hi))
        else:
            result.append(span)
    return result


def count_in(ids: Sequence[int], span: Span) -> int:
    """How many of these ids, which are in order, the span holds."""
    return bisect_left(ids, span.hi) - bisect_left(ids, span.lo)


def cut(span: Span, last_ids: Sequence[int]) -> list[Span]:
    """Pieces that cover the span, each but the final one ending just after one of these ids."""
    edges = [span.lo, *(id_ + 1 for id_ in last_ids if span.lo <= id_ < span.hi - 1), span.hi]
    return list(map(Span, edges, edges[1:]))
