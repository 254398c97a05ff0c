"""Writing files: whole or not at all, and with an error that names the way out."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crmferry.errors import DestinationError, UsageError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a draft beside the file, which takes its place if the block ends well."""
    target = path.expanduser().resolve()
    draft = target.with_name(f".{target.name[:80]}.{uuid.uuid4().hex[:8]}.part")
    try:
        if target.exists():
            target.open("r+b").close()  # on Windows, this fails now if Excel has it open
        stream = draft.open("xb")
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Mend that, or name another file."
        ) from error
    try:
        with stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
        draft.replace(target)
    except OSError as error:
        raise DestinationError(
            f"Cannot write {path}: {error.strerror or error}. Mend that and run it again; the file was left as it was."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def spilling() -> Iterator[None]:
    """Explains a failure to write a temporary file."""
    try:
        yield
    except OSError as error:
        raise DestinationError(
            f"Cannot write a temporary file: {error.strerror or error}. Make room in the temporary folder, "
            "or set TMPDIR to another, and run it again."
        ) from error


def write_all(stream: BinaryIO, text: bytes) -> None:
    """An unbuffered stream may take only a part at a time."""
    rest = memoryview(text)
    while rest:
        rest = rest[stream.write(rest) :]
