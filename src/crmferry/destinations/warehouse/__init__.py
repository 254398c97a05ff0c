"""Warehouses and lakes, through dlt."""
