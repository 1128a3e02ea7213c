"""The web tier: whether it is healthy, and which release answers."""
