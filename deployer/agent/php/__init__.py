"""The PHP that runs inside the app, and beside each script the typed questions that it answers."""
