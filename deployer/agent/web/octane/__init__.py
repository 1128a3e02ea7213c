"""Octane is a web tier of its own: it follows the switch by a reload, or else by restarts in turn."""
