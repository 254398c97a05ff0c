"""Change events, one JSON object a line, to a file or to standard output."""
