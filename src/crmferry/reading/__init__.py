"""HubSpot into Arrow batches."""
