"""The operations, as they run on this machine."""
