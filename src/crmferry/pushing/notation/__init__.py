"""Reads cells as people write them, with one format for each column and no guesses."""
