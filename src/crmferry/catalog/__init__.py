"""Tables, columns, and the one place where a value is parsed or spelled."""
