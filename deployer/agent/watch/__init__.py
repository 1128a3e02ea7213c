"""What fails on a release once it is live, and whether the release is to blame."""
