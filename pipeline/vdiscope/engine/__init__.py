"""Keeps the derived tables up to date."""
