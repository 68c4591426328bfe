"""Runs, searches and comparisons, as the driver carries them out."""
