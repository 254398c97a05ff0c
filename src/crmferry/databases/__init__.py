"""Connections to DuckDB and Postgres, which destinations and the sources of a push both need."""
