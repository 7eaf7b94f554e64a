"""Erases a person, or a period of a machine, from every table and from the disk."""
