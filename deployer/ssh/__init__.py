"""SSH as the user's own `ssh` would do it. Start at `connection.connect`."""
