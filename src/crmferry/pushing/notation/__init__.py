"""Reads cells as people write them, with one format for each column and no guesses."""

from crmferry.pushing.notation.surveys import survey

__all__ = ["survey"]
