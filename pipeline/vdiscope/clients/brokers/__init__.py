"""Reads Citrix sites and Horizon pods, and writes their rows as samples."""
