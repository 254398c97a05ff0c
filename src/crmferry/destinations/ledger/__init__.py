"""Destinations that cannot be queried cheaply, or at all: a local ledger, plus an outlet that delivers."""
