"""Finding, restarting and proving the long-running processes that hold a release in memory."""
