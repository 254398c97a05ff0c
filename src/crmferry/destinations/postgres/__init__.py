"""A schema in a Postgres database."""

from crmferry.destinations.postgres.destination import Postgres

__all__ = ["Postgres"]
