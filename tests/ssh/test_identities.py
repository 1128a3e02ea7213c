"""Which key logs in."""

import pytest


@pytest.mark.parametrize(
    ("kind", "flags"), [("ed25519", []), ("ecdsa", []), ("rsa", []), ("rsa", ["-m", "PEM"]), ("ecdsa", ["-m", "PKCS8"])]
)
def test_kinds_of_key_with_and_without_a_passphrase(world, monkeypatch, kind, flags):
    key = world.key("key", kind, flags=flags)
    world.authorize(key)
    server = world.server(identity=key, ssh=["BatchMode yes"])
    assert world.reaches(server)
    world.keygen("-p", "-a", "1", "-N", "sésame ", "-f", key, *flags)
    assert "needs a passphrase" in world.refusal().message
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "wrong")
    assert "does not open with the passphrase in DEPLOYER_SSH_KEY_PASSPHRASE" in world.refusal().message
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "sésame ")
    assert world.reaches(server)


def test_a_refused_key_is_named(world, capfd):
    key = world.key("stranger")
    world.server(identity=key)
    failure = world.refusal()
    assert f"the server refused {key} ({world.keygen('-lf', key).split()[1]})" in failure.message
    assert "authorized_keys" in failure.fix
    assert capfd.readouterr() == ("", "")


def test_a_missing_file_and_a_dead_agent_are_named_but_do_not_stop_another_key(world, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.dir / "gone"))
    server = world.server(identity=None)
    message = world.refusal().message
    assert "no_key is missing" in message
    assert "gone does not answer" in message
    world.host("web", server.port)
    assert world.reaches(server)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_agents_second_key(world, monkeypatch, kind):
    key = world.key("key", kind)
    world.authorize(key)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(world.key("other"), key)))
    assert world.reaches(world.server(identity=None))


def test_identityagent(world, monkeypatch):
    agent = world.agent(world.identity)
    monkeypatch.setenv("VAULT", str(agent))
    server = world.server(identity=None, ssh=[f"IdentityAgent {agent}"])
    world.host("variable", server.port, "IdentityAgent $VAULT", identity=None)
    world.host("off", server.port, "IdentityAgent none", identity=None)
    assert world.reaches(server)
    assert world.reaches(server, "variable")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent))
    assert "cannot log in" in world.refusal("off").message


def test_a_crowded_agent_and_identitiesonly(world, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(*(world.key(f"k{n}") for n in range(8)), world.identity)))
    server = world.server(identity=None)
    assert "IdentitiesOnly" in world.refusal().fix
    world.identity.unlink()
    world.host("named", server.port, "IdentitiesOnly yes", identity=f"{world.identity}.pub")
    assert world.reaches(server, "named")
    world.host("only", server.port, "IdentitiesOnly yes", identity=world.dir / "k3")
    assert world.refusal("only").message.count("SHA256:") == 1


@pytest.mark.parametrize(
    ("place", "kind"), [("beside", "ed25519"), ("beside", "rsa"), ("option", "ecdsa"), ("agent", "ed25519")]
)
def test_a_user_certificate(world, monkeypatch, place, kind):
    authority, key = world.key("authority"), world.key("key", kind)
    certificate = world.certify(key, authority, "-n", world.user)
    ssh = [f"CertificateFile {certificate.rename(world.dir / 'moved')}"] if place == "option" else []
    if place == "agent":
        monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(key)))
    server = world.server(sshd=[f"TrustedUserCAKeys {authority}.pub"], ssh=ssh, identity=place != "agent" and key)
    assert world.reaches(server)
    assert "Failed publickey" not in server.log()


def test_a_server_that_wants_two_keys(world):
    second = world.key("second")
    world.authorize(second)
    server = world.server(sshd=["AuthenticationMethods publickey,publickey"], ssh=[f"IdentityFile {second}"])
    assert world.reaches(server)


def test_a_second_factor_without_a_terminal(world):
    world.server(sshd=["PasswordAuthentication yes", "AuthenticationMethods publickey,password"], ssh=["BatchMode yes"])
    assert "also wants password" in world.refusal().message


@pytest.mark.parametrize("in_agent", [False, True])
def test_a_certificate_named_as_an_identity_file(world, monkeypatch, in_agent):
    authority, key = world.key("authority"), world.key("key")
    certificate = world.certify(key, authority, "-n", world.user)
    if in_agent:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(world.agent(key)))
        key.unlink()
    ssh = [f"IdentityFile {certificate.rename(world.dir / 'signed.pub')}", "IdentitiesOnly yes"]
    server = world.server(sshd=[f"TrustedUserCAKeys {authority}.pub"], ssh=ssh, identity=not in_agent and key)
    assert world.openssh_works()
    assert world.reaches(server)


def test_a_wrong_passphrase_for_a_gcm_key(world, monkeypatch):
    key = world.key("key", passphrase="words", flags=["-Z", "aes256-gcm@openssh.com"])
    world.authorize(key)
    world.server(identity=key, ssh=["BatchMode yes"])
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "wrong")
    assert "does not open" in world.refusal().message


def test_an_agent_whose_path_has_spaces(world):
    agent = world.agent(world.identity, name="Group Containers.sock")
    assert world.reaches(world.server(identity=None, ssh=[f'IdentityAgent "{agent}"']))
