"""Getting a source ready, and sending it to the hosts. `pipeline.prepare` is the way in."""
