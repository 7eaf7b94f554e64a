"""Findings and incidents, as functions of the model."""
