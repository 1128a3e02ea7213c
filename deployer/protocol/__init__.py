"""All that the client and the agent both use. Standard library only, and Python 3.8."""
