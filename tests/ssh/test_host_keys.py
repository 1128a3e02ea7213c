"""Which host keys are trusted, on both transports."""

import pytest

pytestmark = pytest.mark.usefixtures("each_transport")


@pytest.mark.parametrize("ssh", [[], ["StrictHostKeyChecking yes"]])
def test_an_unknown_key_is_refused_until_it_is_known(world, monkeypatch, ssh):
    server = world.server(known=False, ssh=ssh)
    failure = world.refusal()
    assert "the host key is not known" in failure.message
    assert ("publickey" in server.log(), world.known_hosts.read_text()) == (False, "")
    assert world.transport == "openssh" or server.line().strip() in failure.fix
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", server.line())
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
    server = world.server(ssh=[f"StrictHostKeyChecking {checking}", "HashKnownHosts yes"])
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
        if world.transport == "fabric" and trusted and set(text) & set("@*?"):
            assert "only ssh can apply" in world.refusal().message, text
        else:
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
    assert "cannot be saved in" in world.refusal("careful").message


@pytest.mark.parametrize("checking", ["yes", "accept-new", "no"])
def test_a_revoked_key_is_never_accepted(world, checking):
    server = world.server(ssh=[f"StrictHostKeyChecking {checking}"])
    for known in ("", server.line()):
        world.known_hosts.write_text(f"{known}@revoked {server.line()}")
        assert ("revoked" if world.transport == "openssh" else "only ssh can apply") in world.refusal().message
    assert server.logins() == 0


def test_with_no_and_dev_null_every_key_is_accepted(world):
    assert world.reaches(world.server(ssh=["UserKnownHostsFile /dev/null", "StrictHostKeyChecking no"]))


@pytest.mark.parametrize("hop", ["jump", "web"])
def test_the_rules_hold_on_every_hop(world, hop):
    servers = {"jump": world.server("jump"), "web": world.server(ssh=["ProxyJump jump"])}
    others = "".join(server.line() for name, server in servers.items() if name != hop)
    label = "web: jump host jump" if hop == "jump" else "web"
    world.known_hosts.write_text(others)
    assert world.refusal().message.startswith(f"{label}: the host key is not known")
    world.config.write_text(f"StrictHostKeyChecking no\n{world.config.read_text()}")
    world.known_hosts.write_text(others + servers[hop].line(key=world.identity))
    assert world.refusal().message.startswith(f"{label}: the host key has changed")
    assert servers[hop].logins() == 0
    world.known_hosts.write_text(others)
    assert world.reaches(servers["web"])
