"""Helpers that know nothing of graphs, Ray or MLflow."""
