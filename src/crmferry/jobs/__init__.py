"""Saved jobs: `crmferry.toml`."""
