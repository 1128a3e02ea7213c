"""Running the agent on the hosts."""
