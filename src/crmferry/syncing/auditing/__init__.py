"""Compares a copy with HubSpot, and tells a difference from a change that the next sync will bring."""
