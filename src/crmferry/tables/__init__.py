"""What each table is, and how its rows are read from HubSpot."""
