"""Migrations: reading what each changes, deciding when it runs, and watching it run."""
