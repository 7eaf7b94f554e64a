"""Answers about one person, one figure or the server itself."""
