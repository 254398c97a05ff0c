"""Reads cells as people write them, with one format for each column and no guesses."""

from crmferry.pushing.notation.surveys import survey
from crmferry.pushing.sources.cells import cell_text

__all__ = ["cell_text", "survey"]
