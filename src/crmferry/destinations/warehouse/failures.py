"""Turns what dlt and the drivers raise into messages that say what to do, and hold no credential."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from dlt.common.configuration.exceptions import ConfigFieldMissingException, ConfigurationException
from dlt.common.configuration.specs.base_configuration import BaseConfiguration, is_secret_hint
from dlt.common.exceptions import MissingDependencyException

from crmferry.destinations.warehouse.kinds import WarehouseKind
from crmferry.errors import CrmferryError, DestinationError, UsageError
from crmferry.secrecy import printable, without_password

_SECRET_NAME = re.compile("pass|pwd|secret|token|key", re.IGNORECASE)
_LONGEST = 400


def settings_of(config: object) -> Iterator[tuple[str, str, bool]]:
    """Every name and value in one of dlt's configurations, and whether it is a secret."""
    hints = config.get_resolvable_fields() if isinstance(config, BaseConfiguration) else {}
    for name in hints or (config if isinstance(config, Mapping) else ()):
        value = config[name] if isinstance(config, Mapping) and not hints else getattr(config, name)
        if isinstance(value, str | int) and not isinstance(value, bool):
            yield name, str(value), is_secret_hint(hints.get(name, str)) or bool(_SECRET_NAME.search(name))
        else:
            yield from settings_of(value)


class Explainer:
    def __init__(self, name: str, kind: WarehouseKind) -> None:
        self._name = name
        self._kind = kind
        self._secrets: set[str] | None = None

    def learn_secrets(self, config: BaseConfiguration) -> None:
        values = [value for _, value, secret in settings_of(config) if secret and value]
        self._secrets = {spell(value) for value in values for spell in (str, quote, quote_plus)}

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        """dlt's log and the chain of causes are left out, since both quote settings and rows."""
        # Each block has a filter of its own, since those of two syncs may end in either order.
        log, mute = logging.getLogger("dlt"), lambda _: False
        log.addFilter(mute)
        try:
            yield
        except CrmferryError:
            raise
        except Exception as error:
            raise self._explain(list(_causes(error))) from None
        finally:
            log.removeFilter(mute)

    def _explain(self, causes: list[BaseException]) -> CrmferryError:
        section = f"destination.{self._kind.destination}"
        setting = "bucket_url" if self._kind.table_format else "credentials"
        where = (
            f"Set {section.upper().replace('.', '__')}__{setting.upper()}, "
            f"or {setting} under [{section}] in .dlt/secrets.toml."
        )
        for cause in causes:
            if isinstance(cause, MissingDependencyException | ImportError):
                module = next((each.name for each in causes if isinstance(each, ImportError)), None)
                packages = self._kind.install or f'"dlt[{self._kind.destination}]"'
                if self._kind.destination == "sqlalchemy":
                    packages += "\nName the driver in the URL too, as in mysql+pymysql://"
                return UsageError(
                    f"{self._name} needs {module or 'a driver'}, which is missing. "
                    f"Install it with: pip install {packages}"
                )
            if isinstance(cause, ConfigFieldMissingException):
                return UsageError(f"The settings of {self._name} lack {', '.join(cause.fields)}. {where}")
        if self._secrets is None or isinstance(causes[0], ConfigurationException):
            # What could not be parsed cannot be told from a secret.
            return UsageError(
                f"dlt cannot use the settings of {self._name} ({type(causes[0]).__name__}). {where}"
            )
        text = str(getattr(causes[-1], "failed_message", None) or causes[-1]) or type(causes[-1]).__name__
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        text = re.sub(r"^(Code: \d+\.)\n", r"\1 ", text)  # ClickHouse gives its reason on the second line
        line = printable(without_password(text.strip().partition("\n")[0]))[:_LONGEST].rstrip(". ")
        return DestinationError(
            f"Cannot use {self._name}: {line}. Mend that and run it again; no change is lost."
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
