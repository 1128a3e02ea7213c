"""Your machine's side: a module for each operation, and the way to the agents."""
