"""Filtered reads into files and data frames."""
