"""What spreadsheets do to a file that is opened and saved, as far as the tests imitate it."""

import contextlib
import csv
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl

YEAR = 2027


class Percentage(float):
    pass


@dataclass(frozen=True)
class Spreadsheet:
    day: str = "{0.month}/{0.day}/{0.year}"
    clock: str = "{0.hour}:{0:%M}"
    day_first: bool = False
    mark: str = "."
    truths: tuple[str, str] = ("FALSE", "TRUE")
    drops_guards: bool = False
    line_end: str = "\n"

    def open(self, name):
        """The file's rows as cells."""
        if name.endswith(".xlsx"):
            return [list(row) for row in openpyxl.load_workbook(name).active.values]
        with Path(name).open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, delimiter="\t" if name.endswith(".tsv") else ",")
            return [list(map(self._entered, row)) for row in rows]

    def _entered(self, text):
        text = re.sub(r"\r\n?|\n", self.line_end, text.strip(" "))
        if text.startswith("'") and self.drops_guards:
            return re.sub(r"^'(?=[-+=@])", "", text)
        if text.upper() in self.truths:
            return text.upper() == self.truths[1]
        figure = re.fullmatch(rf"([-+]?\d+(?:[{self.mark}]\d+)?(?:E\d\d?)?)(%?)", text)
        if figure:
            number = float(f"{float(figure[1].replace(',', '.')):.15g}")
            return Percentage(number / 100) if figure[2] else number
        order = "%d/%m" if self.day_first else "%m/%d"
        forms = ["%Y-%m-%d", "%Y-%m-%d %H:%M", f"{order}/%Y", f"{order}/%y", "%b %Y"]
        for form in forms:
            with contextlib.suppress(ValueError):
                moment = datetime.strptime(text, form)  # noqa: DTZ007
                if moment.year > 1900:
                    return moment if "%H" in form else moment.date()
        with contextlib.suppress(ValueError):
            return datetime.strptime(f"{text.replace('-', '/')}/{YEAR}", f"{order}/%Y").date()  # noqa: DTZ007
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, "%H:%M").time()  # noqa: DTZ007
        return text or None

    def save(self, rows, name):
        if name.endswith(".xlsx"):
            book = openpyxl.Workbook()
            for row, cells in enumerate(rows, 1):
                for column, value in enumerate(cells, 1):
                    cell = book.active.cell(row, column, value)
                    cell.data_type = "s" if isinstance(value, str) else cell.data_type
                    cell.number_format = "0.00%" if isinstance(value, Percentage) else cell.number_format
            book.save(name)
        else:
            with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file, delimiter=";" if self.mark == "," else ",")
                writer.writerows(map(self._shown, row) for row in rows)
        return name

    def _shown(self, cell):
        match cell:
            case bool():
                return self.truths[cell]
            case Percentage():
                return f"{cell:.2%}".replace(".", self.mark)
            case int() | float() if abs(cell) >= 1e12:
                return f"{cell:.5E}".replace(".", self.mark)
            case int() | float():
                places = max(0, 10 - len(str(int(abs(cell)))))
                return re.sub(r"\.0*$|(?<=\.)(\d*?)0+$", r"\1", f"{cell:.{places}f}").replace(".", self.mark)
            case datetime():
                rounded = cell + timedelta(milliseconds=500)
                return f"{self.day.format(rounded)} {self.clock.format(rounded)}"
            case date():
                return self.day.format(cell)
            case time():
                return self.clock.format(cell)
        return cell


SPREADSHEETS = {
    "American": Spreadsheet(line_end="\r\n"),
    "short years": Spreadsheet(day="{0:%m/%d/%y}", clock="{0:%I:%M:%S %p}", drops_guards=True),
    "British": Spreadsheet(day="{0:%d/%m/%Y}", day_first=True),
    "German": Spreadsheet("{0:%d.%m.%Y}", "{0:%H:%M:%S}", True, ",", ("FALSCH", "WAHR")),
}
