"""The part that runs on the server. It is sent on every run: standard library only, Python 3.8 and later."""
