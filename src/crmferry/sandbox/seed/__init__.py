"""Believable data from a seed."""

from .population import Shape, default_scopes, populate

__all__ = ["Shape", "default_scopes", "populate"]
