"""The outbox, and the channels that deliver it."""
