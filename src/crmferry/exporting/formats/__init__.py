"""File formats. Each is a context manager that takes a stream and a layout, and gives a function that writes rows."""
