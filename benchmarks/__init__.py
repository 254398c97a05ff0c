"""Benchmarks of crmferry against its sandbox. Run them with `python -m benchmarks`."""
