"""The only code that knows HubSpot's URLs, headers, limits and error texts."""

VERSION = "2026-09"
