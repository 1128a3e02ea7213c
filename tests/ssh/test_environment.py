"""The key and known hosts that CI gives in variables."""

import getpass

import pytest

pytestmark = pytest.mark.usefixtures("each_transport")

PASTES = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last newline": str.strip,
    "BOM and indents": lambda text: "\ufeff  " + text.replace("\n", " \n  "),
    "quoted, with written-out newlines": lambda text: '"' + text.replace("\n", "\\n") + '"',
}


@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_pasted_values_work(world, monkeypatch):
    key = world.key("ci", passphrase="secret words")
    world.authorize(key)
    web = world.server(known=False, identity=None)
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "secret words\r\n")
    for name, paste in PASTES.items():
        monkeypatch.setenv("DEPLOYER_SSH_KEY", paste(key.read_text()))
        monkeypatch.setenv(
            "DEPLOYER_KNOWN_HOSTS", paste("# from ssh-keyscan\n" + web.line("other.example") + web.line())
        )
        assert world.reaches(web), name
    monkeypatch.setenv("DEPLOYER_SSH_KEY", key.read_text().replace("\n", " "))
    assert world.reaches(web)


def test_empty_variables_count_as_unset(world, monkeypatch):
    for name in ("DEPLOYER_SSH_KEY", "DEPLOYER_SSH_KEY_PASSPHRASE", "DEPLOYER_KNOWN_HOSTS"):
        monkeypatch.setenv(name, "")
    assert world.reaches(world.server())


def test_a_bad_key_is_explained_and_never_quoted(world, monkeypatch):
    world.server(ssh=["BatchMode yes"])
    whole, locked = world.identity.read_text(), world.key("locked", passphrase="right words").read_text()
    for key, passphrase, cause in [
        (whole[:200], "", "not a whole private key"),
        (world.public(world.identity), "", "not a whole private key"),
        (str(world.identity), "", "not a whole private key"),
        (locked[:316], "right words", "not a whole private key"),
        (locked, "", "needs a passphrase"),
        (locked, "mistyped-words", "does not open"),
    ]:
        monkeypatch.setenv("DEPLOYER_SSH_KEY", key)
        monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", passphrase)
        failure = world.refusal()
        assert "DEPLOYER_SSH_KEY" in failure.message
        assert cause in failure.message
        said = failure.message + failure.fix + failure.detail
        assert not [word for word in [*key.split(), passphrase] if len(word) > 12 and word in said]


@pytest.mark.parametrize("checking", ["yes", "no"])
def test_pinned_keys_beat_the_files_and_the_config(world, monkeypatch, checking):
    server = world.server(ssh=[f"StrictHostKeyChecking {checking}"])
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", server.line(key=world.identity))
    assert "not the key in DEPLOYER_KNOWN_HOSTS, line 1" in world.refusal().message
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", server.line("other.example"))
    assert world.reaches(server)
    world.known_hosts.write_text("")
    assert "not known" in world.refusal().message
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", server.line() + world.public(world.identity))
    assert "line 2 of DEPLOYER_KNOWN_HOSTS" in world.refusal().message


def test_child_processes_do_not_inherit_the_variables(world, monkeypatch):
    monkeypatch.setenv("DEPLOYER_SSH_KEY", world.identity.read_text())
    monkeypatch.setenv("DEPLOYER_SSH_KEY_PASSPHRASE", "secret words")
    world.host("web", world.free_port(), f"ProxyCommand sh -c 'env | tee {world.dir}/proxy >/dev/null'")
    world.config.write_text(f'Match exec "env >{world.dir}/match"\n{world.config.read_text()}')
    world.refusal()
    for child in ("proxy", "match"):
        names = [line.partition("=")[0] for line in (world.dir / child).read_text().splitlines()]
        assert "PATH" in names
        assert not [name for name in names if name.startswith("DEPLOYER_SSH_KEY")]


@pytest.mark.parametrize("flags", [[], ["-m", "PEM"], ["-m", "PKCS8"]])
@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_a_key_on_one_line_or_with_text_around_it(world, monkeypatch, flags):
    key = world.key("ci", "ecdsa", flags=flags)
    world.authorize(key)
    server = world.server(identity=None)
    for text in (key.read_text().replace("\n", " "), f"# for CI\n{key.read_text()}{world.public(key)}"):
        monkeypatch.setenv("DEPLOYER_SSH_KEY", text)
        assert world.reaches(server)


def test_the_variables_apply_to_every_hop(world, monkeypatch):
    jump = world.server("jump", known=False, identity=None)
    web = world.server(ssh=["ProxyJump jump"], known=False, identity=None)
    monkeypatch.setenv("DEPLOYER_SSH_KEY", world.identity.read_text())
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", jump.line() + web.line())
    assert world.reaches(web)


@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # `ssh` itself refuses such an account.
def test_a_containers_account_needs_no_name(world, monkeypatch):
    web = world.server(ssh=[f"User {getpass.getuser()}"])
    for name in "LOGNAME", "USER", "LNAME", "USERNAME":
        monkeypatch.setenv(name, "")
    monkeypatch.setattr("deployer.transport.route.has_ssh", lambda: False)
    monkeypatch.setattr("os.getuid", lambda: 54321)
    assert world.reaches(web)
