"""The copy's side of a sync: what a read from HubSpot changes in the destination. All of it blocks."""
