"""What logging in needs of whoever is doing it."""

from concurrent.futures import Future
from typing import Protocol

from crmferry.errors import UsageError
from crmferry.secrecy import notice


class Person(Protocol):
    present: bool
    """False if the answers come from a pipe or a file."""

    def tell(self, text: str) -> None: ...

    def ask(self, what: str, *, hidden: bool) -> str:
        """The answer, which is never empty."""

    def agrees(self, question: str) -> bool: ...

    def next_line(self) -> Future[str | None]:
        """Ends with the next line that is typed, or with None if there will be no more."""


def ask_openly(person: Person, what: str) -> str:
    """For an answer that goes into the consent page's address, where a secret must not."""
    answer = person.ask(what, hidden=False)
    if notice(answer, is_data=True):  # a client id looks just like a client secret, but must be shown
        raise UsageError(
            f'The answer to "{what}" holds a HubSpot key or another secret. Give what the app\'s Auth page shows, '
            "or to log in with a key, leave out --oauth."
        )
    return answer
