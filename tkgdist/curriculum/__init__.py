"""Difficulty measures, the stage schedule and stage assignment. Imports no torch."""
