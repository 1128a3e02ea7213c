"""The site's directory on a server: its releases, shared files, history and lock."""
