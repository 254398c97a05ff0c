"""Destinations that cannot be queried cheaply, or at all: a local ledger, and a sink that it delivers to."""
