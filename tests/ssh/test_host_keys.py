"""Which host keys are trusted. Where we claim to do as OpenSSH does, it is asked too."""

import base64
from pathlib import Path

import pytest

from deployer.ssh.certificates import HostCertificate


def test_an_unknown_key_is_refused_and_the_fix_works(world, monkeypatch):
    server = world.server(known=False)
    failure = world.refusal()
    assert world.keygen("-lf", server.host_keys[0]).split()[1] in failure.message
    assert "publickey" not in server.log()
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", failure.fix.partition("DEPLOYER_KNOWN_HOSTS: ")[2])
    assert world.reaches(server)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
@pytest.mark.parametrize("checking", ["yes", "ask", "accept-new", "no"])
def test_a_changed_key_is_never_accepted(world, checking, kind):
    server = world.server(ssh=[f"StrictHostKeyChecking {checking}"])
    world.known_hosts.write_text(before := "# old\n" + server.line(key=world.key("old", kind)))
    failure = world.refusal()
    assert "has changed" in failure.message
    assert f"{world.known_hosts}, line 2" in failure.message
    assert f"ssh-keygen -R '[127.0.0.1]:{server.port}' -f {world.known_hosts}" in failure.fix
    assert (server.logins(), world.known_hosts.read_text()) == (0, before)


@pytest.mark.parametrize("checking", ["accept-new", "no"])
def test_a_new_key_is_saved_when_the_config_allows_it(world, checking):
    server = world.server(ssh=[f"StrictHostKeyChecking {checking}"])
    world.known_hosts.write_text("# no last newline")
    assert world.reaches(server)
    assert world.known_hosts.read_text() == "# no last newline\n" + server.line()


def test_known_hosts_lines_mean_what_they_mean_to_openssh(world):
    server, other = world.server(), world.key("other")
    name = f"[127.0.0.1]:{server.port}"
    for text, trusted in [
        (server.line(f"a.example,{name}"), True),
        (server.line("[127.0.0.?]:*"), True),
        (server.line("127.0.0.1"), True),
        (server.line("[127.0.0.1]:1"), False),
        (server.line(f"[127.*]:*,!{name}"), False),
        (server.line(key=other) + server.line(), True),
        (server.line(key=other) + server.line("127.0.0.1"), False),
        ("not an entry\n" + server.line().replace("\n", "\r\n"), True),
        ("#" + server.line(), False),
        ("@cert-authority " + server.line(), False),
        (server.line() + "@revoked " + server.line("*"), False),
        (server.line() + "@revoked " + server.line("*", other), True),
    ]:
        world.known_hosts.write_text(text)
        assert world.openssh_works() == trusted, text
        assert world.reaches(server) if trusted else "host key" in world.refusal().message, text


def test_hashed_names(world):
    server = world.server()
    world.keygen("-H", "-f", world.known_hosts)
    assert world.known_hosts.read_text().startswith("|1|")
    assert world.reaches(server)


def test_hostkeyalias_and_a_path_with_spaces(world):
    path = world.dir / "my hosts"
    server = world.server(ssh=["HostKeyAlias Pool", f'UserKnownHostsFile {world.known_hosts} "{path}"'])
    assert "not known" in world.refusal().message
    path.write_text(server.line("pool"))
    assert world.reaches(server)


def test_ipv6(world):
    server = world.server(address="[::1]", known=False)
    world.host("::1", server.port, "HostName ::1")
    world.known_hosts.write_text(server.line(f"[::1]:{server.port}"))
    assert world.reaches(server, f"[::1]:{server.port}")


def test_the_known_type_of_key_is_asked_for(world):
    server = world.server(host_keys=[world.key(kind, kind) for kind in ("ed25519", "ecdsa", "rsa")])
    for key in server.host_keys:
        world.known_hosts.write_text(server.line(key=key))
        assert world.reaches(server)


@pytest.mark.parametrize("as_krl", [False, True])
def test_revokedhostkeys(world, as_krl):
    listed = world.dir / "revoked"
    server = world.server(ssh=[f"RevokedHostKeys {listed}"])

    def revoke(key):
        world.keygen("-k", "-f", listed, f"{key}.pub") if as_krl else listed.write_text(world.public(key))

    assert "cannot read" in world.refusal().message
    revoke(world.identity)
    assert world.reaches(server)
    revoke(server.host_keys[0])
    assert "revoked" in world.refusal().message


def certified_server(world, flags, kind="ed25519", ssh=()):
    authority, key = world.key("authority", kind), world.key("host", kind)
    certificate = world.certify(key, authority, *flags)
    server = world.server(host_keys=[key], sshd=[f"HostCertificate {certificate}"], ssh=ssh)
    world.known_hosts.write_text("@cert-authority " + server.line("*", authority))
    return server


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_host_certificate(world, kind):
    assert world.reaches(certified_server(world, ["-h", "-n", "a.example,127.0.0.1", "-V", "-1h:+1h"], kind))


@pytest.mark.parametrize(
    ("flags", "kind", "cause"),
    [
        (["-n", "a.example"], "ed25519", "is for 'a.example', not '127.0.0.1'"),
        (["-n", "127.0.0.1", "-V", "-2d:-1d"], "ed25519", "has expired"),
        (["-n", "127.0.0.1", "-V", "+1d:+2d"], "ed25519", "is not valid yet"),
        (["-n", "127.0.0.1", "-O", "critical:x=y"], "ed25519", "critical options"),
        (["-n", "127.0.0.1", "-t", "ssh-rsa"], "rsa", "is signed with ssh-rsa"),
    ],
)
def test_a_bad_host_certificate(world, flags, kind, cause):
    server = certified_server(world, ["-h", *flags], kind, ssh=["StrictHostKeyChecking accept-new"])
    assert cause in world.refusal().message
    assert server.logins() == 0


def test_an_authority_must_be_known_for_this_host_and_not_revoked(world):
    server = certified_server(world, ["-h", "-n", "127.0.0.1"])
    authority = world.dir / "authority"
    good = world.known_hosts.read_text()
    for text, cause in [
        ("@cert-authority " + server.line("*", world.identity), "not known"),
        ("@cert-authority " + server.line("*.example", authority), "not known"),
        (server.line("*", authority), "has changed"),
        (good + "@revoked " + server.line("*", authority), "revoked"),
        (good + "@revoked " + server.line("*"), "revoked"),
    ]:
        world.known_hosts.write_text(text)
        assert cause in world.refusal().message
    world.known_hosts.write_text("@cert-authority " + server.line("*", world.identity) + server.line())
    assert world.reaches(server)


def test_certificates_that_sshd_itself_would_not_present(world):
    authority = world.key("authority")

    def blob(*flags):
        return base64.b64decode(Path(world.certify(world.identity, authority, *flags)).read_text().split()[1])

    def fault(certificate, host):
        return HostCertificate(certificate).fault(host, ["ssh-ed25519"])

    good = blob("-h", "-n", "web1.example")
    assert fault(good, "web1.example") == ""
    assert fault(good.replace(b"web1.example", b"web2.example"), "web2.example") == "has a false signature"
    assert fault(blob("-n", "web1.example"), "web1.example") == "is a user certificate"


def test_an_authority_without_a_port_vouches_despite_an_old_key_for_the_port(world):
    server = certified_server(world, ["-h", "-n", "127.0.0.1"])
    authority = "@cert-authority " + server.line("127.0.0.1", world.dir / "authority")
    world.known_hosts.write_text(authority + server.line(key=world.identity))
    assert world.openssh_works()
    assert world.reaches(server)


@pytest.mark.parametrize("files", ["{dir}/known_hosts missing", "{dir}/missing known_hosts", 'missing "my hosts"'])
def test_every_file_of_a_list_with_relative_paths_is_read(world, monkeypatch, files):
    monkeypatch.chdir(world.dir)
    (world.dir / "my hosts").symlink_to(world.known_hosts)
    server = world.server(ssh=[f"UserKnownHostsFile {files.format(dir=world.dir)}", "StrictHostKeyChecking accept-new"])
    world.known_hosts.write_text(server.line(key=world.identity))
    assert not world.openssh_works()
    assert "has changed" in world.refusal().message


@pytest.mark.parametrize("checking", ["accept-new", "no"])
def test_no_new_key_is_accepted_without_a_file_for_it(world, checking):
    world.server(ssh=["UserKnownHostsFile none", f"StrictHostKeyChecking {checking}"])
    assert not world.openssh_works()
    assert "not known" in world.refusal().message


def test_a_file_that_cannot_be_written_stops_only_accept_new(world):
    unwritable = f"UserKnownHostsFile {world.identity}/known_hosts"
    server = world.server(ssh=[unwritable, "StrictHostKeyChecking no"])
    world.host("careful", server.port, unwritable, "StrictHostKeyChecking accept-new")
    assert world.openssh_works()
    assert world.reaches(server)
    assert "cannot save the new host key" in world.refusal("careful").message
