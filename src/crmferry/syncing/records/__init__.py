"""Following records by id, which object tables, links and derived tables all rest on."""
