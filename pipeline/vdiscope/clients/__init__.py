"""What sends data to the server: ship, probe and the agents' configuration."""
