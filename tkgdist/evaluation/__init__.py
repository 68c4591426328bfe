"""Filters, ranks and metrics."""
