"""What Citrix and Horizon know: their rows in one shape, and the sessions, figures and connections from those."""
