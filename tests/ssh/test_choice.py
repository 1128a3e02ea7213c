"""Which transport logs in, and the host key rules that only `ssh` can apply."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from deployer.transport import openssh
from deployer.transport.connect import choose
from deployer.transport.route import resolve


@pytest.fixture
def ci_key(world, monkeypatch):
    """The only key that the servers take is in the environment."""
    key = world.key("ci")
    (world.dir / "authorized_keys").write_text(world.public(key))
    monkeypatch.setenv("DEPLOYER_SSH_KEY", key.read_text())
    return key


def certified_server(world, flags, kind="ed25519", ssh=()):
    authority, key = world.key("authority", kind), world.key("host", kind)
    certificate = world.certify(key, authority, "-h", *flags)
    server = world.server(host_keys=[key], sshd=[f"HostCertificate {certificate}"], ssh=ssh)
    world.known_hosts.write_text("@cert-authority " + server.line("*", authority))
    return server


def test_the_choice(world, monkeypatch):
    def chosen(choice="auto", host="web", line="127.0.0.1"):
        world.known_hosts.write_text(f"{line} {world.public(world.identity)}\n")
        return "openssh" if choose(resolve(host, world.config, 60), choice) is openssh else "fabric"

    world.host("web", 22)
    world.host("forwarding", 22, "ForwardAgent yes")
    world.host("behind", 22, "HostName other.example", "ProxyJump web")
    assert (chosen(), chosen("fabric")) == ("openssh", "fabric")
    monkeypatch.setenv("DEPLOYER_SSH_KEY", world.identity.read_text())
    assert (chosen(), chosen("openssh"), chosen(host="forwarding")) == ("fabric", "openssh", "openssh")
    for line in ("@cert-authority 127.0.0.1", "@revoked 127.0.0.1", "127.*", "127.0.0.1,!other"):
        assert chosen(line=line) == chosen(line=line, host="behind") == "openssh", line
    assert chosen(line="@cert-authority *.example") == "fabric"
    world.hide_ssh(monkeypatch)
    monkeypatch.delenv("DEPLOYER_SSH_KEY")
    assert chosen() == "fabric"
    world.transport = "openssh"
    assert "openssh-client" in world.refusal().fix


def test_ssh_logs_in_without_a_heavy_library(world):
    world.server()
    code = (
        "import sys, deployer.client.session; from deployer.transport.connect import open_stream;"
        "open_stream('web', 'echo', config=sys.argv[1], timeout=60, choice='auto').recv(1);"
        "print({'paramiko', 'fabric', 'cryptography'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, world.config], text=True) == "set()\n"


@pytest.mark.usefixtures("ci_key")
@pytest.mark.parametrize("pinned", [False, True])
def test_a_host_certificate_goes_through_ssh_or_is_refused(world, monkeypatch, pinned):
    server = certified_server(world, ["-n", "a.example,127.0.0.1", "-V", "-1h:+1h"], ssh=["BatchMode yes"])
    if pinned:
        monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", world.known_hosts.read_text())
        world.known_hosts.write_text("")
    assert world.reaches(server)
    world.hide_ssh(monkeypatch)
    assert "only ssh can apply the host key rule in" in world.refusal().message
    assert server.logins() == 1


@pytest.mark.parametrize("flags", [["-n", "a.example"], ["-V", "-2d:-1d"], ["-O", "critical:x=y"]])
def test_a_bad_host_certificate_is_no_new_key(world, flags):
    server = certified_server(world, ["-n", "127.0.0.1", *flags], ssh=["StrictHostKeyChecking accept-new"])
    assert "ertificate" in world.refusal().detail
    world.transport = "fabric"
    assert "only ssh can apply" in world.refusal().message
    assert server.logins() == 0


def test_a_file_revokes_a_pinned_authority(world, monkeypatch):
    server = certified_server(world, ["-n", "127.0.0.1"])
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", world.known_hosts.read_text())
    assert world.reaches(server)
    world.known_hosts.write_text("@revoked " + server.line("*", world.dir / "authority"))
    assert "revoked" in world.refusal().message


@pytest.mark.usefixtures("ci_key")
def test_revokedhostkeys(world):
    listed = world.dir / "revoked"
    server = world.server(ssh=[f"RevokedHostKeys {listed}"])
    assert "RevokedHostKeys" in world.refusal().fix
    world.keygen("-k", "-f", listed, f"{world.identity}.pub")
    assert world.reaches(server)
    world.keygen("-k", "-f", listed, f"{server.host_keys[0]}.pub")
    assert "revoked" in world.refusal().message


def test_the_key_that_is_lent_to_ssh_is_locked_and_then_removed(world, ci_key, monkeypatch):
    world.transport, seen = "openssh", world.dir / "seen"
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        monkeypatch.setattr(tempfile, "tempdir", scratch)
        server = world.server()
        look = f"(cat {scratch}/*/key; env; ps -o args -p $PPID) >{seen}; cp -p {scratch}/*/key {seen}.key"
        world.config.write_text(f'Match exec "{look}"\n{world.config.read_text()}')
        assert world.reaches(server)
        assert list(Path(scratch).iterdir()) == []
    assert "SSH_ASKPASS=" in seen.read_text()
    assert ci_key.read_text().splitlines()[4] not in seen.read_text()
    opened = subprocess.run(["ssh-keygen", "-y", "-P", "", "-f", f"{seen}.key"], capture_output=True, text=True)
    assert "incorrect passphrase" in opened.stderr


@pytest.mark.parametrize("line", ["Include other", 'Match exec "true"'])
def test_without_ssh_a_config_that_needs_it_is_refused(world, monkeypatch, line):
    server = world.server()
    world.hide_ssh(monkeypatch)
    assert world.reaches(server)
    world.config.write_text(f"{line}\n{world.config.read_text()}")
    assert "needs the ssh program" in world.refusal().message


@pytest.mark.usefixtures("ci_key")
def test_without_ssh_two_jumps_go_in_order(world, monkeypatch):
    web = world.server(ssh=["ProxyJump first,second"], known=False)
    inner = world.server("second", sshd=[f"PermitOpen 127.0.0.1:{web.port}"], known=False)
    outer = world.server("first", sshd=[f"PermitOpen 127.0.0.1:{inner.port}"], known=False)
    world.hide_ssh(monkeypatch)
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", web.line() + outer.line())
    assert "jump host second: the host key is not known" in world.refusal().message
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", web.line() + inner.line() + outer.line())
    assert world.reaches(web)
