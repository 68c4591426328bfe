"""The config schema, its loader, search spaces and studies. Imports no torch."""
