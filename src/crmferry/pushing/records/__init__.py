"""Pushing to an object table."""
