"""Saved connections, and which credential a job uses."""
