"""Logging in and out, and checking what a connection may do."""
