"""What a release holds besides its source."""
