"""What only the queue tasks ask of the app."""
