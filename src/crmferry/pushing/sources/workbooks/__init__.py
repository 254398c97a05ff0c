"""Excel and OpenDocument workbooks. Each format gives the same `Sheet` for what a person sees as the same."""

from crmferry.pushing.sources.workbooks.reading import read

__all__ = ["read"]
