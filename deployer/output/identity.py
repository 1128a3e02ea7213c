"""Who is deploying, as locks and the history name them."""

import os
import socket

from deployer.transport.route import local_user


def describe() -> str:
    env = os.environ
    if env.get("GITHUB_ACTIONS") and env.get("GITHUB_RUN_ID"):
        run = f"{env.get('GITHUB_SERVER_URL')}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{env['GITHUB_RUN_ID']}"
        return f"{env.get('GITHUB_ACTOR')} ({run})"
    return f"{local_user()}@{socket.gethostname()}"
