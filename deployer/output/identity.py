"""Who is deploying, as locks and the history name them."""

import getpass
import os
import socket


def describe() -> str:
    env = os.environ
    if env.get("GITHUB_ACTIONS") and env.get("GITHUB_RUN_ID"):
        run = f"{env.get('GITHUB_SERVER_URL')}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{env['GITHUB_RUN_ID']}"
        return f"{env.get('GITHUB_ACTOR')} ({run})"
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's account may have no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
