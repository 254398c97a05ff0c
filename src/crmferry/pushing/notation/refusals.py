"""Why a cell cannot be read."""

from crmferry.pushing.cell import BadCell, Cell, cell_text

EXACT_BELOW = 1e15
"""A spreadsheet keeps 15 digits."""


def quoted(cell: Cell) -> str:
    text = cell_text(cell)
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


def refusal(cell: Cell, problem: str) -> ValueError:
    return ValueError(cell.reason if isinstance(cell, BadCell) else f"{quoted(cell)} {problem}.")


def rounded(cell: Cell) -> ValueError:
    return refusal(
        cell, "has been rounded by a spreadsheet. Get it again from the original, with the column set to Text"
    )
