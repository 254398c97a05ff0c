"""What logging in needs of whoever is doing it."""

from concurrent.futures import Future
from typing import Protocol


class Person(Protocol):
    present: bool
    """False if the answers come from a pipe or a file."""

    def tell(self, text: str) -> None: ...

    def ask(self, what: str, *, hidden: bool) -> str:
        """The answer, which is never empty."""

    def agrees(self, question: str) -> bool: ...

    def next_line(self) -> Future[str | None]:
        """Ends with the next line that is typed, or with None if there will be no more."""
