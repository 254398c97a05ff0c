"""chardet's guess at a file's encoding, and whether that guess is sure enough to write names by."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chardet

from crmferry.errors import UsageError
from crmferry.pushing.sources.limits import LONGEST_LINE

_UNICODE = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
)
# What spreadsheets save, and how many times chardet's score counts for each. Its models are of prose,
# and on a few names they undervalue Western European, Chinese and Japanese text.
_CODE_PAGES = {
    "gb18030": 3.0,
    **dict.fromkeys(["cp1252", "cp932"], 2.0),
    "big5hkscs": 1.5,
    **dict.fromkeys(["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "cp949"], 1.0),
    **dict.fromkeys(["cp1257", "mac-roman"], 0.7),
    "cp850": 0.2,
}
_USUAL = "cp1252"
_NOISE = 0.002  # a score that says nothing, as for a lone currency sign
_CLEAR_LEAD = 2
_SAMPLE_CELLS = 1000
_SEPARATORS = re.compile(rb'[,;\t"\r\n]')  # no code page has these bytes within a character

_LATIN = "A-Za-zÀ-ÖØ-öø-ž"
_OTHER_SCRIPT = "\u0370-\u1fff\u2e80-\uffff"
_WORD = re.compile(f"[{_LATIN}]+")
_GARBLED = re.compile(
    # Two scripts in a word, or a lone letter of another script.
    rf"[A-Za-z][{_OTHER_SCRIPT}]|[{_OTHER_SCRIPT}][a-z]|^[\u0370-\u0fff]$"
    # A sign where a letter should be.
    rf"|[{_LATIN}][^\0-\x7f{_LATIN}\u2019\u00b4\u2013—\xad·…\xa0][{_LATIN}]|[£¥¯¦ª¼-¾ƒ][a-z]{{2}}"
    rf"|[{_LATIN}][¹¼-¾¿¡±¶§\u201a]"
    # Nothing but accents and signs.
    r"|[À-ž]{4}|^[À-ž]([À-ž]+$|\d)|[^\0-\x7f\w]{3}|^[^\0-\x7f\w]+[À-ž]$"
    # A letter where no language has it.
    r"|[a-z][À-ÞŠŽŸ]|[A-Z][À-ÞŠŽŸ][a-z]|i[æè]$|[řŘ]y|[ñþ](?![aeiouyáéíóúæörv])"
)
_ALPHABETS = (
    *("àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíóúüñ", "àçèéíïòóúü", "áâãàçéêíóôõúü", "àèéìòù", "åäöéüšž", "æøåéü"),
    *("áðéíóúýþæö", "ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    *("çğıöşüâ", "āčēģīķļņšūž", "ąčęėįšųūž", "äõöüšž"),
)
# Bytes of a code page hardly ever chance to be UTF-8 of these shapes.
_PLAINLY_UTF8 = re.compile(
    r"[A-Za-z0-9][À-ž]|[À-ž][A-Za-z0-9]|[\u2010-\u2026€]|[À-\u06ff]{5}|[\u3040-\ud7a3]{2}"
)


def guess(name: str, path: Path) -> str:
    """Raises `UsageError` unless one reading of the file is believable, and ahead of any other that is."""
    sample = _sample(path)
    ranking = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=[*_UNICODE, *_CODE_PAGES],
        compat_names=False,
        no_match_encoding=_USUAL,
    )
    scores = {each["encoding"]: each["confidence"] for each in ranking if each["encoding"]}
    if not scores:
        raise UsageError(
            f"{name} is not text, a workbook or Parquet. Save it as CSV or .xlsx; if it is text, give its --encoding."
        )
    if (best := next(iter(scores))) in _UNICODE:
        return "utf-8" if best == "ascii" else best
    if mixture := mixed(name, path):
        raise mixture
    readings: dict[str, tuple[float, str]] = {}
    for encoding, weight in _CODE_PAGES.items():
        if encoding in scores or encoding == _USUAL:
            text = sample.decode(encoding, "replace")
            score = (scores.get(encoding, 0) + _NOISE) * weight * _believable(text) ** 4
            readings[text] = max(readings.get(text, (0, "")), (score, encoding))
    text, *others = sorted(readings, key=readings.__getitem__, reverse=True)
    (score, best), rival = readings[text], readings[others[0]][0] if others else 0
    # Any but the usual code page must be far ahead, and by chardet's own score too.
    lead = 1 if best == _USUAL else max(_CLEAR_LEAD, _CODE_PAGES[best])
    if _believable(text) < 0.5 or score < rival * lead:
        raise _doubt(name, path, [readings[each][1] for each in [text, *others[:2]]])
    return best


def unusual_cells(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each cell that is not ASCII, after its line's number. Only these say anything of the encoding."""
    number = 1
    with path.open(encoding="latin-1") as stream:  # keeps every byte, and knows every line ending
        while block := stream.read(2**16) + stream.readline(LONGEST_LINE):
            if not block.isascii():
                for at, line in enumerate(block.encode("latin-1").split(b"\n"), number):
                    if not line.isascii():
                        yield from ((at, cell) for cell in _SEPARATORS.split(line) if not cell.isascii())
            number += block.count("\n")


def _sample(path: Path) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(4096)
    if start.count(0) * 8 > len(start) or start.translate(None, bytes(range(9, 256))).strip(b"\0"):
        return start  # in UTF-16 or a binary file, bytes do not fall into cells
    cells: dict[bytes, None] = {}
    for _, cell in islice(unusual_cells(path), 100 * _SAMPLE_CELLS):
        cells[cell if len(cell) < 200 else b" ".join(_unusual_words(cell))] = None
        if len(cells) == _SAMPLE_CELLS:
            break
    return b"".join(cell + b"," for cell in cells)


def _unusual_words(cell: bytes) -> Iterator[bytes]:
    return islice((word for word in cell.split() if not word.isascii()), 20)


def _believable(text: str) -> float:
    """The share of its unusual words that are spelled as some language could spell them."""
    words = [word for word in re.split("[ ,]", text[:20_000]) if not word.isascii()]
    return sum(not _GARBLED.search(word) and _in_one_alphabet(word) for word in words) / max(len(words), 1)


def _in_one_alphabet(word: str) -> bool:
    accented = ({each for each in part.lower() if "À" <= each <= "ž"} for part in _WORD.findall(word))
    return all(any(letters.issubset(alphabet) for alphabet in _ALPHABETS) for letters in accented)


def mixed(name: str, path: Path) -> UsageError | None:
    """The error for a file that is partly UTF-8, as when two were joined. No one encoding reads it rightly."""
    utf8 = other = None
    for line, cell in unusual_cells(path):
        text = cell.decode(errors="replace")
        if "\ufffd" in text and "\ufffd".encode() not in cell:
            other = other or f"line {line} ({text[:40]!r})"
        elif not utf8 and _PLAINLY_UTF8.search(text):
            utf8 = f"line {line} ({text[:40]!r})"
        if utf8 and other:
            return UsageError(
                f"{name} mixes two encodings: {utf8} is UTF-8, and {other} is not. No --encoding reads both. "
                "Push the two parts as separate files, or retype the garbled cells and save it as CSV UTF-8."
            )
    return None


def _doubt(name: str, path: Path, encodings: list[str]) -> UsageError:
    def readings(found: tuple[int, bytes]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for each in encodings:
            texts.setdefault(found[1].decode(each, "replace").strip()[:40], each)
        return texts

    found = max(
        islice(unusual_cells(path), _SAMPLE_CELLS), key=lambda each: len(readings(each)), default=(1, b"")
    )
    choices = " or ".join(f"{text!r} in {each}" for text, each in readings(found).items())
    return UsageError(
        f"The encoding of {name} is ambiguous: line {found[0]} has {choices}. Give the right one, as in "
        f"--encoding {encodings[0]}, or save the file as CSV UTF-8."
    )
