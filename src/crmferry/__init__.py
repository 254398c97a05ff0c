"""Move data out of and into HubSpot."""
