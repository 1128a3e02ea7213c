"""The rehearsal's scripts."""
