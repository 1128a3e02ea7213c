"""The requests of the queue tasks, and their answers."""
