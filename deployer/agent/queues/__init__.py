"""The queue tasks on the server. This package is sent only with them."""
