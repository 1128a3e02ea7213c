"""Whole deploys over each way to log in."""

import re
import shutil
import sys
from pathlib import Path

from lab import DelayProxy

USE_CONNECTIONS = """
import deployer

for connection in deployer.connections(only=["web1"]):
    for _ in range(2):  # It checks again when it opens again.
        with connection:
            print(connection.original_host, connection.run("whoami", hide=True, in_stream=False).stdout, end="")
"""


def test_a_deploy_reuses_a_controlmaster_connection(live, project, tmp_path_factory):
    old, path = live.current(), tmp_path_factory.mktemp("ssh") / "master"
    project.configure({"workers": {"mode": "none"}})
    with DelayProxy(live.address, 0) as proxy:
        project.connect_through("web1", proxy.address, proxy.port)
        project.write("ssh_config", f"ControlMaster auto\nControlPath {path}\n{project.read('ssh_config')}")
        project.run("-F", "ssh_config", "-oControlPersist=300", "web1", "true", program="ssh").expect(0)
        try:
            project.run("deploy").expect(0)
        finally:
            project.run("-F", "ssh_config", "-O", "exit", "web1", program="ssh").expect(0)
        assert proxy.connections == 1
        project.run("releases").expect(0)
        assert proxy.connections == 2
    assert live.current() != old


def test_the_two_variables_are_enough_without_ssh_also_through_a_jump_host(live, project, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("git", "bash", "env"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    key = project.read("known_hosts").split(" ", 1)[1]
    env = {
        "PATH": f"{Path(sys.executable).parent}:{tmp_path}/bin",
        "DEPLOYER_SSH_KEY": project.read("id_ed25519"),
        "DEPLOYER_KNOWN_HOSTS": f"{live.address} {key}",
    }
    assert not shutil.which("ssh", path=env["PATH"])
    for name in ("id_ed25519", "known_hosts"):
        (project.path / name).unlink()
    project.write("ssh_config", "")
    project.configure({"hosts": [f"deploy@{live.address}"], "workers": {"mode": "none"}})
    project.run("deploy", env=env).expect(0)
    direct = live.current()

    # The server is its own jump host: only from there does this name lead to it.
    project.write("ssh_config", f"Host inner\nHostName 127.0.0.1\nUser deploy\nProxyJump deploy@{live.address}\n")
    project.configure({"hosts": ["inner"]})
    assert "inner: the host key is not known" in project.run("deploy", env=env).expect(1).output
    env["DEPLOYER_KNOWN_HOSTS"] += f"127.0.0.1 {key}"
    project.run("deploy", env=env).expect(0)
    assert len(live.releases()) == 3 and live.current() != direct


def test_connections_are_fabrics_and_check_the_host_key(server, project):
    assert project.run("-c", USE_CONNECTIONS, program="python").expect(0).stdout == "web1 deploy\n" * 2
    other = project.run("-yf", "id_ed25519", program="ssh-keygen").expect(0).stdout
    for known, refusal in (("", "is not known"), (f"{server.address} {other}", "has changed")):
        project.write("known_hosts", known)
        said = project.run("-c", USE_CONNECTIONS, program="python").expect(1).stderr
        assert re.search(f"Failure: web1: the host key {refusal}", said)
