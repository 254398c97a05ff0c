"""Warehouses and lakes, through dlt. Its telemetry is turned off here, before any of these modules imports it."""

from crmferry.destinations.warehouse import settings

settings.impose()

from crmferry.destinations.warehouse.adapter import DltWarehouse  # noqa: E402

__all__ = ["DltWarehouse"]
