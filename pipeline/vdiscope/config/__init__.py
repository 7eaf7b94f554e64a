"""The data folder: where things are, its configuration and its secrets."""
