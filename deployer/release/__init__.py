"""Packing a source on the client, and sending it to the hosts."""
