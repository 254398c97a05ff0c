"""The system keyring. Its backends raise whatever their platform does, so every error counts as "not there"."""

import contextlib
import logging

log = logging.getLogger(__name__)

_SERVICE = "crmferry"


def get(entry: str) -> str | None:
    import keyring  # slow to import, and most jobs never need it

    try:
        return keyring.get_password(_SERVICE, entry)
    except Exception as error:
        log.debug("The keyring cannot be read: %s", type(error).__name__)
        return None


def put(entry: str, text: str) -> bool:
    """Whether the keyring now holds it. Some backends take a secret and keep nothing."""
    import keyring

    try:
        keyring.set_password(_SERVICE, entry, text)
    except Exception as error:
        log.debug("The keyring cannot be written: %s", type(error).__name__)
        return False
    return get(entry) == text


def remove(entry: str) -> bool:
    import keyring

    with contextlib.suppress(Exception):
        keyring.delete_password(_SERVICE, entry)
        return True
    return False
