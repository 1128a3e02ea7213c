"""What an app needs of a server that no deploy can bring. `init` asks beforehand, and a deploy once it has failed."""
