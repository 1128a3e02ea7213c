"""deploy.toml: its models, and reading it."""
