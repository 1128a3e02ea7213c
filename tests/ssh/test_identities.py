"""The user's keys."""

import pytest


@pytest.mark.usefixtures("each_transport")
@pytest.mark.parametrize(("kind", "flags"), [("ed25519", []), ("ecdsa", ["-m", "PKCS8"]), ("rsa", ["-m", "PEM"])])
def test_kinds_of_key_in_a_file_and_in_the_environment(world, monkeypatch, kind, flags):
    key = world.key("locked", kind, "secret words", flags)
    world.authorize(key)
    server = world.server(identity=key)
    world.host("ci", server.port, identity=None)
    failure = world.refusal()
    assert "passphrase" in failure.message + failure.detail
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "secret words")
    assert world.reaches(server)
    monkeypatch.setenv("DEPLOYER_SSH_KEY", key.read_text())
    assert world.reaches(server, "ci")


@pytest.mark.usefixtures("each_transport")
def test_a_refused_key(world, capfd):
    world.server(identity=world.key("stranger"))
    failure = world.refusal()
    assert "cannot log in" in failure.message and "authorized_keys" in failure.fix
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("each_transport")
def test_the_agents_keys_and_identitiesonly(world, monkeypatch):
    crowd = [world.key(f"other{n}") for n in range(8)]
    server = world.server(identity=f"{world.identity}.pub")
    world.host("any", server.port, identity=None)
    world.host("only", server.port, "IdentitiesOnly yes", identity=None)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(*crowd, world.identity)))
    assert world.reaches(server)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(crowd[0], world.identity, name="small")))
    assert world.reaches(server, "any")
    assert "cannot log in" in world.refusal("only").message


@pytest.mark.usefixtures("each_transport")
def test_a_server_that_wants_two_keys(world):
    world.authorize(second := world.key("second"))
    server = world.server(sshd=["AuthenticationMethods publickey,publickey"], ssh=[f"IdentityFile {second}"])
    world.host("one", server.port)
    assert world.reaches(server)
    assert "cannot log in" in world.refusal("one").message


@pytest.mark.parametrize("in_environment", [False, True])
def test_a_user_certificate(world, monkeypatch, in_environment):
    authority, key = world.key("authority"), world.key("certified")
    ssh = [f"CertificateFile {world.certify(key, authority, '-n', world.user)}"]
    if in_environment:
        monkeypatch.setenv("DEPLOYER_SSH_KEY", key.read_text())
    identity = None if in_environment else key
    assert world.reaches(world.server(sshd=[f"TrustedUserCAKeys {authority}.pub"], ssh=ssh, identity=identity))
