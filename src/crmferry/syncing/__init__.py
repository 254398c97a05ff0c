"""Keeps an exact copy of an account: `sync`, `audit` and `status`."""
