"""How large a source may be. Past these, a file is far more likely to be damaged than meant."""

from crmferry.errors import UsageError

LARGEST_FILE = 16 * 2**30
LARGEST_JSON_ARRAY = 64 * 2**20
LARGEST_UNPACKED_WORKBOOK = 300 * 2**20
LARGEST_BINARY_WORKBOOK = 32 * 2**20
"""Of .xls and .xlsb, whose cells take few bytes and are not counted beforehand."""
LARGEST_SHEET_IN_MEMORY = 700 * 2**20
MOST_COLUMNS = 16_384
LONGEST_CELL = 1_000_000
LONGEST_LINE = 16_000_000
HEADER_WITHIN_ROWS = 100


def check_size(name: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise UsageError(f"{name} is larger than {LARGEST_FILE >> 30} GB. Split it, and push each part.")


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise UsageError(
            f"{name} has more than {MOST_COLUMNS:,} columns. Check that it has one record in each row."
        )
