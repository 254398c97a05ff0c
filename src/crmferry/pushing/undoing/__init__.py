"""Undoes a push to an object table. `planner.py` works out a `Reversal`, which then carries itself out."""
