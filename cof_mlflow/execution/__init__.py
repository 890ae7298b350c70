"""Runs the search over a whole dataset."""
