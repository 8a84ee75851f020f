"""Compares models and step counts, on the same noise."""
