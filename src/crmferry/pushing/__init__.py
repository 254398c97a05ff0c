"""Writes files and queries to HubSpot: read the source, map, plan, apply, confirm."""
