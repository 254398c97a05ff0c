"""The HubSpot side of a sync: what to read next, handed to the copy as it arrives."""
