"""What runs or is read on this machine: the build, local hooks, credentials and `.env` files."""
