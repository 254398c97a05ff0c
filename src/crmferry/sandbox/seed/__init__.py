"""Believable data from a seed."""

from .population import Proportions, default_scopes, populate

__all__ = ["Proportions", "default_scopes", "populate"]
