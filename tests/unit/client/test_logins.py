"""A login that begins before its task has loaded."""

import os
import socket
import subprocess
import sys

LEAVES_EARLY = """
import atexit, sys, time
atexit.register(lambda: print(login.done()))
from deployer.client import logins
from deployer.config.load import load
project = load()
login = logins.log_in(project, project.config.hosts[0].ssh)
while "cryptography" not in sys.modules:
    time.sleep(0.001)
sys.exit(1)
"""


def test_python_does_not_end_under_a_login_that_is_in_native_code(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"deploy@127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "deploy.toml").write_text(f'path = "/srv/app"\nhosts = ["{host}"]\nssh.transport = "fabric"\n')
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "SSH_AUTH_SOCK": ""}
        ended = subprocess.run([sys.executable, "-c", LEAVES_EARLY], cwd=tmp_path, env=env, capture_output=True)
    assert (ended.returncode, ended.stdout) == (1, b"True\n"), ended.stderr
