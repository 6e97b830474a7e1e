"""Renting a GPU for one smoke test, and making sure that the bill ends with it."""
