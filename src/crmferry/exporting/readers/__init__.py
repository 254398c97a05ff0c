"""A reader for each kind of table. It reads at least the rows that could pass the plan's filters."""
