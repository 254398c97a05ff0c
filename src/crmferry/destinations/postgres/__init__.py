"""A schema in a Postgres database."""
