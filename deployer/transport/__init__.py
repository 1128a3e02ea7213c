"""A byte stream to a command on a host, by the user's `ssh` or by Fabric. Start at `connect`."""
