"""What each job returns to Python, and prints with `--json`."""
