"""Describes an account's tables: on the screen, and as a data dictionary."""
