"""Where a push's rows come from. Each kind of source gives the same thing: headers, and rows of clean cells."""

from crmferry.pushing.sources.opening import open_source

__all__ = ["open_source"]
