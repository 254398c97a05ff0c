"""One private file for each saved connection. It holds the secret, or names the keyring's entry for it."""

import asyncio
import contextlib
import logging
import os
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import filelock
import msgspec

from crmferry import runtime
from crmferry.errors import CrmferryError, UsageError
from crmferry.files import private_file, replacing
from crmferry.hubspot.credentials import Grant, Key, Kind
from crmferry.profiles import vault

log = logging.getLogger(__name__)

FORMAT = 1
_PREFIX = "profile-"  # without it, Windows would take a profile named `con` or `aux` for a device
_PAUSE = 0.05
_WRITE_TRIES = 5


@dataclass(frozen=True, kw_only=True)
class Saved:
    """The address is written in one step with the secret, so that no crash can pair it with another."""

    format: int
    kind: Kind
    api_url: str
    account_id: int | None
    keyring_entry: str | None = None
    secret: dict[str, str] | None = field(default=None, repr=False)


class _Header(msgspec.Struct):
    format: int


def profile_names() -> list[str]:
    files = runtime.home("profiles").glob(f"{_PREFIX}*.json")
    return sorted(path.stem.removeprefix(_PREFIX) for path in files if path.stat().st_size)


def profile(name: str) -> "Slot":
    return Slot(
        runtime.home("profiles") / f"{_PREFIX}{name}.json",
        f"Run `crmferry logout --profile {name}`, and log in again.",
    )


@dataclass(frozen=True)
class Slot:
    path: Path
    remedy: str
    """What to do if what it holds is lost."""

    def read(self) -> Saved | None:
        try:
            # A first write that failed leaves an empty file.
            if not (content := self.path.read_bytes()):
                return None
            if msgspec.json.decode(content, type=_Header).format > FORMAT:
                raise UsageError(f"{self.path} was saved by a newer crmferry. Upgrade this one.")
            return msgspec.json.decode(content, type=Saved)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(
                f"Cannot read {self.path}: {error.strerror}. Mend that, then run it again."
            ) from error
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._damaged() from None

    def secret(self, saved: Saved) -> Key | Grant:
        text = vault.get(saved.keyring_entry) if saved.keyring_entry else msgspec.json.encode(saved.secret)
        if text is None:
            raise UsageError(
                f"The system keyring does not give the secret for {self.path}. Unlock the keyring. Scheduled "
                "jobs often have none: for those, log in with --no-keyring, or set HUBSPOT_TOKEN."
            )
        try:
            if saved.kind == "oauth":
                return msgspec.json.decode(text, type=Grant)
            return msgspec.json.decode(text, type=Key)
        except msgspec.DecodeError:
            raise self._damaged() from None

    def create(self, secret: Key | Grant, url: str, account_id: int | None, *, keyring: bool) -> Saved:
        """Save a connection in place of whatever was here."""
        old_entry = self._keyring_entry()
        entry = f"{self.path.stem}-{uuid.uuid4().hex[:12]}" if keyring else None
        blank = Saved(
            format=FORMAT, kind=secret.kind, api_url=url, account_id=account_id, keyring_entry=entry
        )
        saved = _holding(blank, secret)
        try:
            self._write(saved)
        except CrmferryError:
            if entry:
                vault.remove(entry)
            raise
        _forget(old_entry)
        return saved

    def update(self, saved: Saved, secret: Key | Grant) -> Saved:
        if (updated := _holding(saved, secret)) != saved:
            self._write(updated)
        return updated

    def remove(self) -> None:
        entry = self._keyring_entry()
        try:
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot remove {self.path}: {error.strerror}. Delete it yourself.") from error
        _forget(entry)

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keep other processes from changing it. In a folder that cannot be written, none can anyway."""
        lock = filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600)
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except filelock.Timeout:
                    await asyncio.sleep(_PAUSE)
        try:
            yield
        finally:
            lock.release()

    def _write(self, saved: Saved) -> None:
        content = msgspec.json.format(msgspec.json.encode(saved)) + b"\n"
        for tries_left in reversed(range(_WRITE_TRIES)):
            try:
                with replacing(private_file(self.path)) as stream:
                    stream.write(content)
                    stream.flush()
                    os.fsync(stream.fileno())
                return
            except CrmferryError as error:
                # Windows will not replace a file in the moment that another process reads it.
                if not (tries_left and isinstance(error.__cause__, PermissionError)):
                    raise
                time.sleep(_PAUSE)

    def _keyring_entry(self) -> str | None:
        with contextlib.suppress(UsageError):
            if saved := self.read():
                return saved.keyring_entry
        return None

    def _damaged(self) -> UsageError:
        return UsageError(f"{self.path} is damaged. {self.remedy}")


def _holding(saved: Saved, secret: Key | Grant) -> Saved:
    """The secret goes to the keyring if `saved` names an entry and the keyring takes it, else into the file."""
    if saved.keyring_entry and vault.put(saved.keyring_entry, msgspec.json.encode(secret).decode()):
        return saved
    return replace(saved, secret=asdict(secret), keyring_entry=None)


def _forget(entry: str | None) -> None:
    if entry and not vault.remove(entry):
        log.warning("The entry %s could not be removed from the system keyring. Remove it there.", entry)
