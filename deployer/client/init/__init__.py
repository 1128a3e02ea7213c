"""`init`: reading an app and its servers, and writing the files that a first deploy needs."""
